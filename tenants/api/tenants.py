from tenants.api.serializers import TenantDetailSerializer, TenantSerializer
from tenants.filters import TenantFilter
from tenants.models import Tenant
from tenants.operations import approvals, tenants
from tenants.queries.register import tenants_for
from web.views import ResourceViewSet


class Tenants(ResourceViewSet):
    """The register. Owners and members see their own tenants alone."""

    queryset = Tenant.objects.none()
    visible_to = tenants_for
    serializer_class, detail_serializer_class = TenantSerializer, TenantDetailSerializer
    filterset_class = TenantFilter
    lookup_field = "slug"
    lookup_value_regex = "[a-z0-9-]+"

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
