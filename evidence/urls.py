from django.urls import path

from evidence import operations
from evidence.views import packs, statements

app_name = "evidence"
urlpatterns = [
    path("evidence/", packs.packs, name="packs"),
    path("evidence/new/", operations.RequestPack.as_page(), name="new"),
    path("evidence/key/", packs.public_key, name="public-key"),
    path("evidence/<uuid:pk>/", packs.pack, name="pack"),
    path("evidence/<uuid:pk>/download/", packs.download, name="download"),
    path("evidence/<uuid:pk>/remove/", operations.RemovePack.as_page(), name="remove"),
    path("statements/", statements.statements, name="statements"),
    path("statements/sign/<slug:kind>/", operations.SignStatement.as_page(), name="sign"),
    path("statements/sign/<slug:kind>/<slug:server>/", operations.SignStatement.as_page(), name="sign"),
    path("statements/<uuid:pk>/withdraw/", operations.WithdrawStatement.as_page(), name="withdraw"),
]
