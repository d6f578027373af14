from tenants.usage.api import ledger

urlpatterns = [pattern for part in (ledger,) for pattern in part.urlpatterns]
