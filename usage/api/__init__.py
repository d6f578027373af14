from usage.api import alerts, ledger, metrics, statements

urlpatterns = [pattern for part in (ledger, statements, metrics, alerts) for pattern in part.urlpatterns]
