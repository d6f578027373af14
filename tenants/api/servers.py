from typing import Any

from drf_spectacular.utils import extend_schema_field
from rest_framework import routers, serializers

from tenants.actions.servers import SETTINGS
from tenants.authentication import SeesAll
from tenants.models import ServedModel, Server
from tenants.operations import servers as operations
from tenants.queries.register import models_for
from tenants.queries.servers import endpoint_routes, servers_with_endpoints
from web.views import ResourceViewSet


class OpenRouteSerializer(serializers.Serializer):
    model = serializers.CharField()
    route = serializers.CharField()
    closed_shapes = serializers.DictField(
        child=serializers.CharField(), help_text="Each with why: leaks, inconclusive or unsupported."
    )


class EndpointSerializer(serializers.Serializer):
    url = serializers.CharField(source="endpoint.url")
    name = serializers.CharField(source="endpoint.name", help_text="Of the pod or host, if a source gave one.")
    state = serializers.CharField(source="endpoint.state", help_text="healthy, unreachable, failing, stale or pending.")
    error = serializers.CharField(source="endpoint.error")
    version = serializers.CharField(source="endpoint.version")
    simulated = serializers.BooleanField(source="endpoint.simulated")
    engines = serializers.IntegerField(source="endpoint.engines", help_text="Its data-parallel ranks.")
    discovered_at = serializers.DateTimeField(source="endpoint.discovered_at", allow_null=True)
    open_routes = OpenRouteSerializer(source="routes", many=True)


class ServedModelSerializer(serializers.ModelSerializer):
    server = serializers.CharField()
    simulated = serializers.BooleanField(source="server.simulated")
    open_routes = serializers.ListField(child=serializers.CharField())
    cached_price = serializers.DecimalField(
        12, 6, source="effective_cached_price", read_only=True, help_text="The prompt price, unless it has been set."
    )

    class Meta:
        model = ServedModel
        fields = (
            *("id", "name", "server", "simulated", "offered", "max_tokens", "open_routes"),
            *("prompt_price", "cached_price", "completion_price"),
        )


class ServerSerializer(serializers.ModelSerializer):
    state = serializers.CharField()
    dedicated_to = serializers.CharField(allow_null=True)
    models = ServedModelSerializer(source="served_models", many=True)
    endpoints = serializers.SerializerMethodField()
    refusals = serializers.ListField(child=serializers.CharField(), help_text="What a security owner refuses here.")

    class Meta:
        model = Server
        fields = (
            *("name", "state", "urls", "endpoints", "isolation", "dedicated_to", "version", "simulated", "models"),
            *("discovered_at", "discovery_error", "source", "source_error", *SETTINGS, "refusals", "refused_shapes"),
        )

    @extend_schema_field(EndpointSerializer(many=True))
    def get_endpoints(self, server: Server) -> Any:
        return EndpointSerializer(endpoint_routes(server), many=True).data


class Servers(ResourceViewSet):
    """vLLM deployments."""

    permission_classes = (SeesAll,)
    queryset = servers_with_endpoints()
    serializer_class = ServerSerializer
    lookup_field = "name"
    lookup_value_regex = "[a-z0-9-]+"

    create = operations.RegisterServer.as_api_method(ServerSerializer, 201)
    partial_update = operations.ChangeServer.as_api_method(ServerSerializer)
    reconnect = operations.ReconnectServer.as_api_action("reconnect", ServerSerializer)
    refusals = operations.SetRefusals.as_api_action("refusals", ServerSerializer)
    drop_previous_key = operations.DropPreviousKey.as_api_action("drop_previous_key", ServerSerializer)
    discover = operations.DiscoverServer.as_api_action("discover", ServerSerializer)
    retire = operations.RetireServer.as_api_action("retire", ServerSerializer)


class Models(ResourceViewSet):
    """The models that tenants can be allowed. Prices are per million tokens."""

    queryset = ServedModel.objects.none()
    visible_to = models_for
    serializer_class = ServedModelSerializer
    lookup_value_regex = "[0-9]{1,18}"

    partial_update = operations.ChangeModel.as_api_method(ServedModelSerializer)


router = routers.SimpleRouter()
router.register("servers", Servers)
router.register("models", Models, basename="model")
urlpatterns = router.urls
