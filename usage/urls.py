from django.urls import path

from usage.operations import AcknowledgeAlert
from usage.views import alerts, statements, traffic

app_name = "usage"
urlpatterns = [
    path("tenants/<slug:slug>/traffic/", traffic.traffic, name="traffic"),
    path("tenants/<slug:slug>/traffic/summary/", traffic.traffic_card, name="traffic-card"),
    path("tenants/<slug:slug>/rotation-cost/", traffic.cost_of_rotation, name="rotation-cost"),
    path("fleet/", traffic.fleet_load, name="fleet"),
    path("statement/", statements.statement, name="statement"),
    path("statement/csv/", statements.download, name="statement-csv"),
    path("alerts/", alerts.alerts, name="alerts"),
    path("alerts/<uuid:pk>/", alerts.alert, name="alert"),
    path("alerts/<uuid:pk>/acknowledge/", AcknowledgeAlert.as_page(), name="acknowledge"),
]
