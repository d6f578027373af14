from typing import Any

from rest_framework import serializers, viewsets

from isolation.models import RouteException, Standing
from isolation.operations import EndException, GrantException
from isolation.queries.routes import basis_of, is_stale, standings
from tenants.api.serializers import WithFleet
from tenants.authentication import SeesAll


class RouteSerializer(WithFleet, serializers.ModelSerializer):
    server = serializers.CharField(source="model.server.name")
    model = serializers.CharField(source="model.name")
    open = serializers.BooleanField(source="is_open")
    stale = serializers.SerializerMethodField()
    excepted = serializers.BooleanField()
    closed_shapes = serializers.DictField(child=serializers.CharField(), help_text="Refused even so, and why.")

    class Meta:
        model = Standing
        fields = (
            *("id", "server", "model", "route", "open", "outcome", "stale", "excepted"),
            *("method", "summary", "run", "checked_at", "failed_at"),
            *("url", "closed_shapes", "confirmed_at"),
        )

    def get_stale(self, standing: Standing) -> bool:
        return is_stale(standing, basis_of(standing.model.server, self.fleet))


class RouteExceptionSerializer(serializers.ModelSerializer):
    server = serializers.CharField(source="standing.model.server.name")
    model = serializers.CharField(source="standing.model.name")
    route = serializers.CharField(source="standing.route")

    class Meta:
        model = RouteException
        fields = (
            "id",
            "server",
            "model",
            "route",
            "run",
            "granted_by",
            "reason",
            "granted_at",
            "expires_at",
            "ended_at",
        )


class Routes(viewsets.ReadOnlyModelViewSet):
    """Each route of each model at each endpoint: whether it is open, and on what evidence."""

    permission_classes = (SeesAll,)
    queryset = Standing.objects.none()
    serializer_class = RouteSerializer
    lookup_value_regex = "[0-9]{1,18}"

    def get_queryset(self) -> Any:
        return standings().order_by("id")

    exceptions = GrantException.as_api_action("exceptions", RouteExceptionSerializer, 201)


class Exceptions(viewsets.ReadOnlyModelViewSet):
    """Exceptions, in force and ended."""

    permission_classes = (SeesAll,)
    queryset = RouteException.objects.select_related("standing__model__server")
    serializer_class = RouteExceptionSerializer
    lookup_value_regex = "[0-9]{1,18}"

    end = EndException.as_api_action("end", RouteExceptionSerializer)
