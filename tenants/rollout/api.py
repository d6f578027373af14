from typing import Any

from django.urls import path
from drf_spectacular.utils import extend_schema
from rest_framework import mixins, routers, serializers, viewsets
from rest_framework.decorators import action
from rest_framework.response import Response

from tenants.api.credentials import CredentialSerializer, IssueInput, ReplaceInput, SecretSerializer, issued
from tenants.authentication import SeesAll
from tenants.rollout import actions, gateway_api, queries
from tenants.rollout.models import GatewayCredential, Replica
from web.api import UUID_PATTERN, ReasonInput


class ReplicaSerializer(serializers.ModelSerializer):
    state = serializers.SerializerMethodField()

    class Meta:
        model = Replica
        fields = ("name", "state", "applied", "error", "degraded", "url", "last_seen", "retired_at")

    def get_state(self, replica: Replica) -> str:
        return queries.replica_state(replica, self.context["newest"])


class Replicas(viewsets.ReadOnlyModelViewSet):
    """Gateway processes, and the config version that each has applied."""

    permission_classes = (SeesAll,)
    queryset = Replica.objects.all()
    serializer_class = ReplicaSerializer
    lookup_field = "name"
    lookup_value_regex = "[A-Za-z0-9._-]+"

    def get_serializer_context(self) -> dict[str, Any]:
        return {**super().get_serializer_context(), "newest": queries.newest_version()}

    @extend_schema(request=ReasonInput)
    @action(["post"], detail=True)
    def retire(self, request: Any, name: str) -> Response:
        """Stop waiting for a replica that is gone for good."""
        actions.retire_replica(self.get_object(), actor=request.user, **ReasonInput.read(request))
        return self.retrieve(request)


class GatewayCredentials(mixins.ListModelMixin, mixins.RetrieveModelMixin, viewsets.GenericViewSet):
    """The tokens with which gateways fetch their config."""

    permission_classes = (SeesAll,)
    queryset = GatewayCredential.objects.select_related("owner")
    serializer_class = CredentialSerializer
    lookup_value_regex = UUID_PATTERN

    @extend_schema(request=IssueInput, responses={201: SecretSerializer})
    def create(self, request: Any) -> Response:
        return issued(*actions.issue_gateway_credential(actor=request.user, **IssueInput.read(request)))

    @extend_schema(request=ReplaceInput, responses={201: SecretSerializer})
    @action(["post"], detail=True)
    def replace(self, request: Any, pk: str) -> Response:
        """Issue a successor. Both work until the grace period ends."""
        credential = self.get_object()
        return issued(*actions.replace_gateway_credential(credential, actor=request.user, **ReplaceInput.read(request)))

    @extend_schema(request=ReasonInput)
    @action(["post"], detail=True)
    def revoke(self, request: Any, pk: str) -> Response:
        actions.revoke_gateway_credential(self.get_object(), actor=request.user, **ReasonInput.read(request))
        return self.retrieve(request)


router = routers.SimpleRouter()
router.register("replicas", Replicas)
router.register("gateway-credentials", GatewayCredentials, basename="gateway-credential")
urlpatterns = [
    path("gateway/config/", gateway_api.ConfigView.as_view(), name="gateway-config"),
    path("gateway/status/", gateway_api.StatusView.as_view(), name="gateway-status"),
    *router.urls,
]
