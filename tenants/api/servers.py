from collections.abc import Callable
from typing import Any

from django.db.models import QuerySet
from drf_spectacular.utils import extend_schema
from rest_framework import routers, serializers, viewsets
from rest_framework.decorators import action
from rest_framework.response import Response

from gateway.contract import ROUTES
from tenants.actions import servers as actions
from tenants.authentication import SeesAll
from tenants.models import Isolation, ServedModel, Server
from tenants.queries.register import models_for
from web.api import Input, ReasonInput


def _texts(**options: Any) -> serializers.ListField:
    return serializers.ListField(child=serializers.CharField(max_length=500), max_length=100, **options)


def _price() -> serializers.DecimalField:
    return serializers.DecimalField(12, 6, min_value=0, required=False)


class ConnectionFields(serializers.Serializer):
    urls = _texts()
    api_key = serializers.CharField(required=False, allow_blank=True, max_length=1000)


class SettingsFields(serializers.Serializer):
    routes = serializers.ListField(child=serializers.ChoiceField(list(ROUTES)), max_length=len(ROUTES), required=False)
    extra_fields = _texts(required=False)
    media_hosts = _texts(required=False)
    hidden_engines = serializers.IntegerField(min_value=1, max_value=64, required=False)
    monthly_cost = serializers.DecimalField(12, 2, min_value=0, required=False)


class ServerInput(Input, ConnectionFields, SettingsFields):
    name = serializers.CharField(max_length=50)
    isolation = serializers.ChoiceField(Isolation.values, required=False)


class ReconnectInput(ReasonInput, ConnectionFields):
    pass


class SettingsInput(ReasonInput, SettingsFields):
    pass


class ModelInput(ReasonInput):
    name = serializers.CharField(max_length=200, required=False)
    prompt_price = _price()
    cached_price = _price()
    completion_price = _price()


class ServedModelSerializer(serializers.ModelSerializer):
    server = serializers.CharField()
    simulated = serializers.BooleanField(source="server.simulated")
    open_routes = serializers.ListField(child=serializers.CharField())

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

    class Meta:
        model = Server
        fields = (
            *("name", "state", "urls", "isolation", "dedicated_to", "version", "simulated", "models"),
            *("discovered_at", "discovery_error", *actions.SETTINGS),
        )


class Servers(viewsets.ReadOnlyModelViewSet):
    """vLLM deployments."""

    request: Any
    permission_classes = (SeesAll,)
    queryset = Server.objects.select_related("dedicated_to").prefetch_related("served_models", "endpoints")
    serializer_class = ServerSerializer
    lookup_field = "name"
    lookup_value_regex = "[a-z0-9-]+"

    @extend_schema(request=ServerInput, responses={201: ServerSerializer})
    def create(self, request: Any) -> Response:
        """Register a server. It is asked for its version and models, and its API key goes to Vault."""
        server = actions.register_server(actor=request.user, **ServerInput.read(request))
        return Response(self.get_serializer(server).data, status=201)

    @extend_schema(request=SettingsInput)
    def partial_update(self, request: Any, name: str) -> Response:
        """Change what gateways pass to the server, or its fixed cost."""
        return self.run(actions.change_server, SettingsInput)

    @extend_schema(request=ReconnectInput)
    @action(["post"], detail=True)
    def reconnect(self, request: Any, name: str) -> Response:
        """Change the URLs or the API key. Give the key each time."""
        return self.run(actions.reconnect_server, ReconnectInput)

    @extend_schema(request=ReasonInput)
    @action(["post"], detail=True, url_path="drop-previous-key")
    def drop_previous_key(self, request: Any, name: str) -> Response:
        """Stop falling back to the former API key."""
        return self.run(actions.drop_previous_api_key, ReasonInput)

    @extend_schema(request=None)
    @action(["post"], detail=True)
    def discover(self, request: Any, name: str) -> Response:
        """Have the worker ask the server for its version and models now."""
        return self.run(actions.request_discovery, Input)

    @extend_schema(request=ReasonInput)
    @action(["post"], detail=True)
    def retire(self, request: Any, name: str) -> Response:
        """Take a server that no tenant uses out of service."""
        return self.run(actions.retire_server, ReasonInput)

    def run(self, perform: Callable[..., None], body: type[Input]) -> Response:
        perform(self.get_object(), actor=self.request.user, **body.read(self.request))
        return self.retrieve(self.request)


class Models(viewsets.ReadOnlyModelViewSet):
    """The models that tenants can be allowed. Prices are per million tokens."""

    request: Any
    queryset = ServedModel.objects.none()
    serializer_class = ServedModelSerializer
    lookup_value_regex = "[0-9]{1,18}"

    def get_queryset(self) -> QuerySet[ServedModel]:
        return models_for(self.request.user)

    @extend_schema(request=ModelInput)
    def partial_update(self, request: Any, pk: str) -> Response:
        """Set the public name or the prices."""
        actions.change_model(self.get_object(), actor=request.user, **ModelInput.read(request))
        return self.retrieve(request)


router = routers.SimpleRouter()
router.register("servers", Servers)
router.register("models", Models, basename="model")
urlpatterns = router.urls
