from django.urls import path

from tenants.views import imports

urlpatterns = [
    path("tenants/import/", imports.upload, name="import"),
    path("tenants/import/confirm/", imports.confirm, name="confirm-import"),
    path("tenants/import/template/", imports.template, name="import-template"),
    path("tenants/export/", imports.export, name="export"),
]
