from django.urls import path

from evidence.views import packs, statements

app_name = "evidence"
urlpatterns = [
    path("evidence/", packs.packs, name="packs"),
    path("evidence/new/", packs.new, name="new"),
    path("evidence/key/", packs.public_key, name="public-key"),
    path("evidence/<uuid:pk>/", packs.pack, name="pack"),
    path("evidence/<uuid:pk>/download/", packs.download, name="download"),
    path("evidence/<uuid:pk>/remove/", packs.remove, name="remove"),
    path("statements/", statements.statements, name="statements"),
    path("statements/sign/<slug:kind>/", statements.sign, name="sign"),
    path("statements/sign/<slug:kind>/<slug:server>/", statements.sign, name="sign"),
    path("statements/<uuid:pk>/withdraw/", statements.withdraw, name="withdraw"),
]
