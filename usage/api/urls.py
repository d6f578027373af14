from django.urls import path
from rest_framework import routers

from usage.api import alerts, ledger, metrics, statements

router = routers.SimpleRouter()
router.register("alerts", alerts.Alerts)

urlpatterns = [
    path("models/<int:pk>/usage/", ledger.ModelUsage.as_view(), name="model-usage"),
    path("gateway/usage/", ledger.GatewayUsage.as_view(), name="gateway-usage"),
    path("gateway/refused-keys/", ledger.GatewayRefusedKeys.as_view(), name="gateway-refused-keys"),
    path("tenants/<slug:slug>/usage/", ledger.totals, name="tenant-usage"),
    path("tenants/<slug:slug>/usage/hours/", ledger.hours, name="tenant-usage-hours"),
    path("statement/", statements.statement, name="usage-statement"),
    path("statement/csv/", statements.statement_csv, name="usage-statement-csv"),
    path("tenants/<slug:slug>/metrics/", metrics.of_tenant, name="tenant-metrics"),
    path("tenants/<slug:slug>/rotation-cost/", metrics.cost_of_rotation, name="rotation-cost"),
    path("fleet/metrics/", metrics.of_fleet, name="fleet-metrics"),
    path("monitoring/gateways/", metrics.gateway_targets, name="gateway-targets"),
    path("monitoring/servers/", metrics.server_targets, name="server-targets"),
    *router.urls,
]
