from collections.abc import Callable
from typing import Any

from django.db.models import QuerySet
from drf_spectacular.utils import extend_schema
from rest_framework import routers, viewsets
from rest_framework.decorators import action
from rest_framework.response import Response

from audit.actors import require
from tenants import permissions
from tenants.actions import lifecycle, requests, signing
from tenants.api import serializers
from tenants.api.serializers import ChangeInput, RevisionInput, TenantDetailSerializer, TenantInput, TransferInput
from tenants.filters import TenantFilter
from tenants.models import Tenant
from tenants.queries.register import tenants_for, with_terms
from web.api import Input, ReasonInput


class Tenants(viewsets.ReadOnlyModelViewSet):
    """The register. Owners and members see their own tenants alone."""

    request: Any
    queryset = Tenant.objects.none()
    filterset_class = TenantFilter
    lookup_field = "slug"
    lookup_value_regex = "[a-z0-9-]+"

    def get_queryset(self) -> QuerySet[Tenant]:
        return tenants_for(self.request.user)

    def get_serializer_class(self) -> type[serializers.TenantSerializer]:
        return serializers.TenantSerializer if self.action == "list" else TenantDetailSerializer

    @extend_schema(request=TenantInput, responses={201: TenantDetailSerializer})
    def create(self, request: Any) -> Response:
        """Request a tenant. It stays pending until its owner approves and a security owner confirms."""
        require(request.user, permissions.can_operate)
        return self.show(requests.request_tenant(actor=request.user, **TenantInput.read(request)), status=201)

    @extend_schema(request=ChangeInput)
    def partial_update(self, request: Any, slug: str) -> Response:
        """Change terms. What narrows applies at once, and the rest waits at `tenants/{slug}/request/`."""
        return self.run(requests.change_tenant, ChangeInput)

    @extend_schema(request=TransferInput)
    @action(["post"], detail=True)
    def transfer(self, request: Any, slug: str) -> Response:
        """Ask for a new owner, who must approve. A security owner must confirm."""
        return self.run(requests.change_tenant, TransferInput)

    @extend_schema(request=RevisionInput)
    @action(["post"], detail=True)
    def approve(self, request: Any, slug: str) -> Response:
        """Sign the open request as its owner."""
        return self.run(signing.approve, RevisionInput)

    @extend_schema(request=RevisionInput)
    @action(["post"], detail=True, url_path="confirm-isolation")
    def confirm_isolation(self, request: Any, slug: str) -> Response:
        """Sign the open request as a security owner."""
        return self.run(signing.confirm_isolation, RevisionInput)

    @extend_schema(request=RevisionInput)
    @action(["post"], detail=True)
    def reject(self, request: Any, slug: str) -> Response:
        """Turn the open request down. A pending tenant ends with it."""
        return self.run(signing.reject, RevisionInput)

    @extend_schema(request=RevisionInput)
    @action(["post"], detail=True)
    def withdraw(self, request: Any, slug: str) -> Response:
        """Take the open request back. A pending tenant ends with it."""
        return self.run(signing.withdraw, RevisionInput)

    @extend_schema(request=ReasonInput)
    @action(["post"], detail=True)
    def suspend(self, request: Any, slug: str) -> Response:
        """Have gateways refuse all its keys."""
        return self.run(lifecycle.suspend_tenant, ReasonInput)

    @extend_schema(request=ReasonInput)
    @action(["post"], detail=True)
    def resume(self, request: Any, slug: str) -> Response:
        """End a suspension."""
        return self.run(lifecycle.resume_tenant, ReasonInput)

    @extend_schema(request=ReasonInput)
    @action(["post"], detail=True)
    def offboard(self, request: Any, slug: str) -> Response:
        """End the tenant for good. `checklist` then shows when every gateway and Vault have confirmed."""
        return self.run(lifecycle.offboard_tenant, ReasonInput)

    def run(self, perform: Callable[..., Any], body: type[Input]) -> Response:
        tenant = self.get_object()
        perform(tenant, actor=self.request.user, **body.read(self.request))
        return self.show(tenant)

    def show(self, tenant: Tenant, status: int = 200) -> Response:
        return Response(self.get_serializer(with_terms(Tenant.objects.all()).get(pk=tenant.pk)).data, status=status)


router = routers.SimpleRouter()
router.register("tenants", Tenants)
urlpatterns = router.urls
