from typing import Any

from django.urls import path
from rest_framework import routers, serializers

from tenants.api.credentials import CredentialSerializer, SecretSerializer
from tenants.authentication import SeesAll
from tenants.rollout import gateway_api, operations, queries
from tenants.rollout.models import GatewayCredential, Replica
from web.views import ResourceViewSet


class ReplicaSerializer(serializers.ModelSerializer):
    state = serializers.SerializerMethodField()
    token_problem = serializers.SerializerMethodField(help_text="Why its reports are refused, if they are.")
    lease_seconds = serializers.IntegerField(allow_null=True)

    class Meta:
        model = Replica
        fields = (
            "name",
            "state",
            "applied",
            "error",
            "token_problem",
            "degraded",
            "url",
            "lease_seconds",
            "pod",
            "last_seen",
            "retired_at",
        )

    def get_token_problem(self, replica: Replica) -> str:
        return queries.token_problem(replica)

    def get_state(self, replica: Replica) -> str:
        return queries.replica_state(replica, self.context["newest"])


class Replicas(ResourceViewSet):
    """Gateway processes, and the config version that each has applied."""

    permission_classes = (SeesAll,)
    queryset = Replica.objects.select_related("credential")
    serializer_class = ReplicaSerializer
    lookup_field = "name"
    lookup_value_regex = "[A-Za-z0-9._-]+"

    def get_serializer_context(self) -> dict[str, Any]:
        return {**super().get_serializer_context(), "newest": queries.newest_version()}

    retire = operations.RetireReplica.as_api_action("retire", ReplicaSerializer)


class GatewayCredentials(ResourceViewSet):
    """The tokens with which gateways fetch their config."""

    permission_classes = (SeesAll,)
    queryset = GatewayCredential.objects.select_related("owner")
    serializer_class = CredentialSerializer

    create = operations.IssueGatewayToken.as_api_method(SecretSerializer, 201)
    replace = operations.ReplaceGatewayToken.as_api_action("replace", SecretSerializer, 201)
    revoke = operations.RevokeGatewayToken.as_api_action("revoke", CredentialSerializer)


router = routers.SimpleRouter()
router.register("replicas", Replicas)
router.register("gateway-credentials", GatewayCredentials, basename="gateway-credential")
urlpatterns = [
    path("gateway/config/", gateway_api.ConfigView.as_view(), name="gateway-config"),
    path("gateway/status/", gateway_api.StatusView.as_view(), name="gateway-status"),
    *router.urls,
]
