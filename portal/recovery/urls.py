from django.urls import path

from portal.recovery import views

app_name = "recovery"
urlpatterns = [
    path("gateways/restore/", views.restore, name="restore"),
    path("gateways/restore/reconcile/", views.reconcile, name="reconcile"),
]
