from typing import Any

from drf_spectacular.utils import extend_schema_field
from rest_framework import serializers

from tenants.actions.servers import SETTINGS
from tenants.api.models import ServedModelSerializer
from tenants.authentication import SeesAll
from tenants.models import Server
from tenants.operations import servers as operations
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


class ServerSerializer(serializers.ModelSerializer):
    urls = serializers.ListField(child=serializers.CharField(), help_text="With a source, those that it lists now.")
    state = serializers.CharField()
    dedicated_to = serializers.CharField(allow_null=True)
    models = ServedModelSerializer(source="served_models", many=True)
    endpoints = serializers.SerializerMethodField()
    refusals = serializers.ListField(child=serializers.CharField(), help_text="What a security owner refuses here.")

    class Meta:
        model = Server
        fields = (
            *("name", "state", "urls", "endpoints", "isolation", "dedicated_to", "version", "simulated", "models"),
            *(
                "discovered_at",
                "discovery_error",
                "source",
                "source_error",
                *SETTINGS,
                "refusals",
                "refused_shapes",
                "audio_accepted",
            ),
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
