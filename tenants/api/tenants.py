from typing import Any

from django.db.models import QuerySet
from rest_framework import routers, viewsets

from tenants.api.serializers import TenantDetailSerializer, TenantSerializer
from tenants.filters import TenantFilter
from tenants.models import Tenant
from tenants.operations import approvals, tenants
from tenants.queries.register import tenants_for


class Tenants(viewsets.ReadOnlyModelViewSet):
    """The register. Owners and members see their own tenants alone."""

    request: Any
    queryset = Tenant.objects.none()
    filterset_class = TenantFilter
    lookup_field = "slug"
    lookup_value_regex = "[a-z0-9-]+"

    def get_queryset(self) -> QuerySet[Tenant]:
        return tenants_for(self.request.user)

    def get_serializer_class(self) -> type[TenantSerializer]:
        return TenantSerializer if self.action == "list" else TenantDetailSerializer

    create = tenants.RequestTenant.as_api_method(TenantDetailSerializer, 201)
    partial_update = tenants.ChangeTenant.as_api_method(TenantDetailSerializer)
    transfer = tenants.TransferTenant.as_api_action("transfer", TenantDetailSerializer)
    approve = approvals.Approve.as_api_action("approve", TenantDetailSerializer)
    confirm_isolation = approvals.ConfirmIsolation.as_api_action("confirm_isolation", TenantDetailSerializer)
    reject = approvals.Reject.as_api_action("reject", TenantDetailSerializer)
    withdraw = approvals.Withdraw.as_api_action("withdraw", TenantDetailSerializer)
    suspend = tenants.SuspendTenant.as_api_action("suspend", TenantDetailSerializer)
    resume = tenants.ResumeTenant.as_api_action("resume", TenantDetailSerializer)
    offboard = tenants.OffboardTenant.as_api_action("offboard", TenantDetailSerializer)


router = routers.SimpleRouter()
router.register("tenants", Tenants)
urlpatterns = router.urls
