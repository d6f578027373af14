from typing import Any

from drf_spectacular.utils import OpenApiParameter, extend_schema, extend_schema_field
from rest_framework import serializers
from rest_framework.decorators import action
from rest_framework.response import Response

from isolation.actions.releases import release_in_use
from isolation.filters import RunFilter
from isolation.models import CheckRun, Result
from isolation.models.runs import CHECKS, OUTCOMES
from isolation.operations import MakeBaseline, RunChecks, UploadRun
from isolation.probes import reach
from isolation.queries import runs as queries
from tenants.authentication import SeesAll
from tenants.models import Server
from tenants.queries.register import tenant_for
from web.views import ResourceViewSet, api_list

#: A run has results for every tenant, so its reply holds this many beyond the number that are about servers.
MORE_INLINE = 200


class OwnResultSerializer(serializers.ModelSerializer):
    check = serializers.ChoiceField(CHECKS, source="kind")
    server = serializers.CharField(allow_null=True)
    tenant = serializers.CharField(allow_null=True)

    class Meta:
        model = Result
        fields: tuple[str, ...] = (
            *("id", "check", "route", "outcome", "model", "server", "tenant"),
            *("method", "summary", "next_step", "evidence", "at"),
        )


class ResultSerializer(OwnResultSerializer):
    class Meta(OwnResultSerializer.Meta):
        fields = (*OwnResultSerializer.Meta.fields, "url")


class RunSerializer(serializers.ModelSerializer):
    server = serializers.CharField(allow_null=True)
    tenant = serializers.CharField(allow_null=True)
    vllm_versions = serializers.DictField(child=serializers.CharField())

    class Meta:
        model = CheckRun
        fields: tuple[str, ...] = (
            *("id", "status", "note", "trigger", "server", "tenant", "deep", "requested_by", "reason", "change"),
            *("config_version", "vllm_versions", "gateway_policy", "simulated", "requests", "prompt_tokens"),
            *("requested_at", "started_at", "finished_at", "pruned_at"),
        )


class RunDetailSerializer(RunSerializer):
    results = serializers.SerializerMethodField(
        help_text=f"Worst first, and cut off if over {MORE_INLINE} are about tenants. `results/` pages all of them."
    )

    miss_chance = serializers.SerializerMethodField(help_text="The most that a route it passed has a leak even so.")

    class Meta(RunSerializer.Meta):
        fields = (*RunSerializer.Meta.fields, "miss_chance", "results")

    def get_miss_chance(self, run: CheckRun) -> float | None:
        return queries.miss_chance(run)

    @extend_schema_field(ResultSerializer(many=True))
    def get_results(self, run: CheckRun) -> Any:
        most = run.results.filter(tenant=None).count() + MORE_INLINE
        results = queries.worst_first(run.results.prefetch_related("server", "tenant"))[:most]
        return ResultSerializer(results, many=True).data


class CheckDifferenceSerializer(serializers.Serializer):
    server = serializers.CharField(allow_blank=True)
    model = serializers.CharField(allow_blank=True)
    route = serializers.CharField(allow_blank=True)
    check = serializers.ChoiceField(CHECKS)
    before = serializers.ChoiceField(OUTCOMES, allow_null=True)
    after = serializers.ChoiceField(OUTCOMES, allow_null=True)


class ComparisonSerializer(serializers.Serializer):
    against = serializers.UUIDField(source="against.id")
    differences = CheckDifferenceSerializer(many=True)


class ComparisonsSerializer(serializers.Serializer):
    comparisons = ComparisonSerializer(many=True)


class PathsSerializer(serializers.Serializer):
    paths = serializers.ListField(child=serializers.CharField())


class Runs(ResourceViewSet):
    """Runs of the isolation checks."""

    permission_classes = (SeesAll,)
    queryset = CheckRun.objects.select_related("server", "tenant")
    filterset_class = RunFilter
    serializer_class, detail_serializer_class = RunSerializer, RunDetailSerializer

    create = RunChecks.as_api_method(RunDetailSerializer, 201)
    baseline = MakeBaseline.as_api_action("baseline", RunDetailSerializer)
    uploads = UploadRun.as_api_action("uploads", RunDetailSerializer, 201, detail=False)

    @extend_schema(responses=ResultSerializer(many=True), filters=False)
    @action(detail=True)
    def results(self, request: Any, pk: str) -> Response:
        page = self.paginate_queryset(queries.results_for(request.user).filter(run=self.get_object()))
        return self.get_paginated_response(ResultSerializer(page, many=True).data)

    @extend_schema(parameters=[OpenApiParameter("with", description="A run's id.")], responses=ComparisonsSerializer)
    @action(detail=True)
    def comparison(self, request: Any, pk: str) -> Response:
        """The outcomes that differ from those of its servers' baselines, or of another run."""
        run = self.get_object()
        found = queries.comparisons(run, request.query_params.get("with", ""))
        return Response(ComparisonsSerializer({"comparisons": found}).data)

    @extend_schema(responses=PathsSerializer)
    @action(detail=False)
    def paths(self, request: Any) -> Response:
        """The paths that a gateway must deny, for `saltern check`."""
        releases = filter(None, map(release_in_use, Server.objects.filter(retired_at=None)))
        return Response({"paths": reach.paths_to_deny(route for release in releases for route in release.surface)})


@api_list(OwnResultSerializer)
def of_tenant(request: Any, slug: str) -> Any:
    """What the checks have found of one tenant, newest first."""
    return queries.history_of(request.user, tenant_for(request.user, slug))
