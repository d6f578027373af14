from django.urls import path
from django.views.decorators.http import require_POST

from portal.recovery import views
from portal.recovery.operations import Reconcile

app_name = "recovery"
urlpatterns = [
    path("gateways/restore/", views.restore, name="restore"),
    path("gateways/restore/reconcile/", require_POST(Reconcile.as_page()), name="reconcile"),
]
