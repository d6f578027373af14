from tenants.usage.api import alerts, ledger

urlpatterns = [pattern for part in (ledger, alerts) for pattern in part.urlpatterns]
