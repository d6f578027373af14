"""Figures from Prometheus. When it does not answer, these routes say why with status 503."""

from typing import Any, get_args

from django.utils import timezone
from drf_spectacular.utils import OpenApiParameter
from rest_framework import serializers
from rest_framework.response import Response

from tenants.authentication import SeesAll
from tenants.queries.register import tenant_for
from usage import fleet, rotation_cost, targets
from usage.prometheus import PrometheusUnavailable
from usage.spans import SPANS, span_named
from usage.traffic import salt_switches, traffic_of
from web.api import Input
from web.paging import page_of
from web.views import api_view

SPAN = OpenApiParameter("span", str, enum=list(SPANS), default="1h")


def series_field(help_text: str) -> serializers.DictField:
    values = serializers.ListField(child=serializers.FloatField(allow_null=True))
    return serializers.DictField(
        child=values, help_text=f"A value for each of `times`, or null for no data. {help_text}"
    )


class ReadingSerializer(serializers.Serializer):
    """Prometheus extrapolates, so counts are near and not whole. Times are in seconds."""

    requests = serializers.FloatField()
    client_errors = serializers.FloatField()
    server_errors = serializers.FloatField()
    throttled = serializers.FloatField()
    prompt_tokens = serializers.FloatField()
    cached_tokens = serializers.FloatField()
    completion_tokens = serializers.FloatField()
    hit_share = serializers.FloatField(allow_null=True)
    first_token_median = serializers.FloatField(allow_null=True)
    first_token_p95 = serializers.FloatField(allow_null=True)
    wait_median = serializers.FloatField(allow_null=True, help_text="For a place on a server with a capacity.")
    wait_p95 = serializers.FloatField(allow_null=True)


class TrafficEventSerializer(serializers.Serializer):
    at = serializers.DateTimeField()
    is_rotation = serializers.BooleanField()
    action = serializers.CharField()
    change = serializers.IntegerField(help_text="The number of its change record.")


class SpanSerializer(serializers.Serializer):
    span = serializers.CharField(source="span.name")
    step_seconds = serializers.IntegerField(source="span.step")
    times = serializers.ListField(child=serializers.DateTimeField())


class TrafficSerializer(SpanSerializer):
    series = series_field("Named as in `totals`, with counts per minute.")
    totals = ReadingSerializer(allow_null=True)
    objective_ms = serializers.IntegerField(allow_null=True)
    misses_objective = serializers.BooleanField()
    events = TrafficEventSerializer(many=True)


class BusyTenantSerializer(serializers.Serializer):
    tenant = serializers.CharField(source="tenant.slug")
    totals = ReadingSerializer()
    misses_objective = serializers.BooleanField()


class OccupantSerializer(serializers.Serializer):
    tenant = serializers.CharField(source="tenant.slug")
    sequences = serializers.FloatField(help_text="Open on the server, on average over the span.")
    share = serializers.FloatField(allow_null=True, help_text="Of all tenants' sequences, from 0 to 1.")


class ServerLoadSerializer(serializers.Serializer):
    server = serializers.CharField(source="server.name")
    places = serializers.IntegerField(allow_null=True, help_text="Its capacity times its URLs.")
    occupants = OccupantSerializer(many=True, help_text="The tenants that fill it most.")
    series = series_field("`kv_cache_use` and `prefix_hit_rate` from 0 to 1; `waiting` and `running` in requests.")


class FleetLoadSerializer(SpanSerializer):
    busiest = BusyTenantSerializer(many=True)
    servers = ServerLoadSerializer(many=True)
    next_page = serializers.IntegerField(
        allow_null=True, read_only=True, help_text="The `page` that holds more servers."
    )


class CostEstimateSerializer(serializers.Serializer):
    hit_share = serializers.FloatField()
    least_tokens = serializers.IntegerField()
    most_tokens = serializers.IntegerField()
    most_cost = serializers.DecimalField(28, 6)
    quietest_hour = serializers.DateTimeField(allow_null=True)
    most_tokens_then = serializers.IntegerField(allow_null=True)


class MeasuredCostSerializer(serializers.Serializer):
    at = serializers.DateTimeField()
    before = ReadingSerializer(allow_null=True)
    after = ReadingSerializer(allow_null=True)
    first_token_change = serializers.FloatField(allow_null=True, help_text="Of the median, in seconds.")
    recovery = serializers.ChoiceField(get_args(rotation_cost.Recovery))
    recovery_seconds = serializers.IntegerField(allow_null=True)


class RotationCostSerializer(serializers.Serializer):
    estimate = CostEstimateSerializer(allow_null=True, help_text="Of the next rotation. Null without recent traffic.")
    measured = MeasuredCostSerializer(allow_null=True, help_text="Null without a rotation, or with a `problem`.")
    problem = serializers.CharField(allow_blank=True, help_text="Why Prometheus gave no measurement.")


class RotationCostQuery(Input):
    at = serializers.DateTimeField(
        required=False, help_text="A rotation's `published_at`. By default the latest one's."
    )


class TargetGroupSerializer(serializers.Serializer):
    targets = serializers.ListField(child=serializers.CharField())
    labels = serializers.DictField(child=serializers.CharField())


@api_view(TrafficSerializer, parameters=[SPAN])
def of_tenant(request: Any, slug: str) -> Any:
    """A tenant's requests, tokens, cache hit share and time to first token."""
    return traffic_of(tenant_for(request.user, slug), span_named(request.query_params.get("span")))


@api_view(FleetLoadSerializer, SeesAll, [SPAN, OpenApiParameter("page", int)])
def of_fleet(request: Any) -> Any:
    """The busiest tenants, and each server's own figures."""
    page = page_of(fleet.servers_in_service(), request, fleet.SERVERS_A_PAGE)
    load = fleet.fleet_load(span_named(request.query_params.get("span")), page.rows)
    return {**vars(load), "next_page": page.number + 1 if page.has_next else None}


@api_view(RotationCostSerializer, parameters=[RotationCostQuery])
def cost_of_rotation(request: Any, slug: str) -> Any:
    """What the tenant's next rotation would cost, and what an earlier one did."""
    tenant = tenant_for(request.user, slug)
    switches = salt_switches().filter(tenant=tenant.slug).values_list("at", flat=True)
    at = RotationCostQuery.validated(request.query_params).get("at") or switches.first()
    if at and not (at.year >= 2000 and at <= timezone.now()):
        raise serializers.ValidationError({"at": ["Give the moment of a rotation that has taken place."]})
    cost = {"estimate": rotation_cost.estimate(tenant), "measured": None, "problem": ""}
    try:
        return cost | {"measured": at and rotation_cost.measure(tenant, at)}
    except PrometheusUnavailable as error:
        return cost | {"problem": error.message}


@api_view(TargetGroupSerializer(many=True), SeesAll)
def gateway_targets(request: Any) -> Response:
    """The gateways' replicas, for Prometheus's HTTP service discovery."""
    return Response(targets.gateway_targets())


@api_view(TargetGroupSerializer(many=True), SeesAll)
def server_targets(request: Any) -> Response:
    """The vLLM servers, for Prometheus's HTTP service discovery."""
    return Response(targets.server_targets())
