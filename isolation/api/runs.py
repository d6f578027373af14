from typing import Any

from django.db.models import QuerySet
from drf_spectacular.utils import OpenApiParameter, extend_schema, extend_schema_field
from rest_framework import generics, mixins, serializers, viewsets
from rest_framework.decorators import action
from rest_framework.response import Response

from audit.actors import require
from isolation.actions import runs as actions
from isolation.actions.releases import release_in_use
from isolation.filters import RunFilter
from isolation.models import CheckRun, Result
from isolation.models.runs import CHECKS, OUTCOMES
from isolation.probes import reach
from isolation.probes.findings import Check, Finding, Outcome
from isolation.queries import runs as queries
from tenants.authentication import SeesAll
from tenants.models import Server, Tenant
from tenants.permissions import can_administer
from tenants.queries.register import tenant_for
from web.api import UUID_PATTERN, Input, ReasonInput
from web.forms import REASON_LENGTH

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


class RunInput(Input):
    server = serializers.SlugRelatedField("name", queryset=Server.objects.all(), required=False)
    tenant = serializers.SlugRelatedField("slug", queryset=Tenant.objects.all(), required=False)
    deep = serializers.BooleanField(default=False)
    reason = serializers.CharField(max_length=REASON_LENGTH, required=False, allow_blank=True)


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


class UploadedResultInput(Input):
    check = serializers.ChoiceField([Check.DENIED_ROUTES.value, Check.DIRECT_ACCESS.value])
    url = serializers.CharField(max_length=500)
    outcome = serializers.ChoiceField(OUTCOMES)
    summary = serializers.CharField(max_length=1000)
    next_step = serializers.CharField(max_length=1000, allow_blank=True, default="")
    answers = serializers.ListField(child=serializers.CharField(max_length=500), max_length=50, default=list)


class UploadInput(Input):
    host = serializers.CharField(max_length=255)
    results = serializers.ListField(child=UploadedResultInput(), min_length=1, max_length=100)


class Runs(mixins.ListModelMixin, mixins.RetrieveModelMixin, viewsets.GenericViewSet):
    """Runs of the isolation checks."""

    permission_classes = (SeesAll,)
    queryset = CheckRun.objects.select_related("server", "tenant")
    filterset_class = RunFilter
    lookup_value_regex = UUID_PATTERN

    def get_serializer_class(self) -> type[serializers.Serializer]:
        return RunSerializer if self.action == "list" else RunDetailSerializer

    @extend_schema(request=RunInput, responses={201: RunDetailSerializer})
    def create(self, request: Any) -> Response:
        """Run the checks of one server, of one tenant or, with an empty body, of everything."""
        require(request.user, can_administer)
        run = actions.request_run(actor=request.user, **RunInput.read(request))
        return Response(RunDetailSerializer(run).data, status=201)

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

    @extend_schema(request=ReasonInput)
    @action(["post"], detail=True)
    def baseline(self, request: Any, pk: str) -> Response:
        """Compare later runs of its servers with this one."""
        actions.make_baseline(self.get_object(), actor=request.user, **ReasonInput.read(request))
        return self.retrieve(request)

    @extend_schema(responses=PathsSerializer)
    @action(detail=False)
    def paths(self, request: Any) -> Response:
        """The paths that a gateway must deny, for `saltern check`."""
        releases = filter(None, map(release_in_use, Server.objects.filter(retired_at=None)))
        return Response({"paths": reach.paths_to_deny(route for release in releases for route in release.surface)})

    @extend_schema(request=UploadInput, responses={201: RunDetailSerializer})
    @action(["post"], detail=False)
    def uploads(self, request: Any) -> Response:
        """Keep what `saltern check` found from an outside host."""
        require(request.user, can_administer)
        upload = UploadInput.read(request)
        findings = [(result["url"], _finding(result)) for result in upload["results"]]
        run = actions.upload_run(actor=request.user, host=upload["host"], findings=findings)
        return Response(RunDetailSerializer(run).data, status=201)


class TenantResults(generics.ListAPIView):
    """What the checks have found of one tenant, newest first."""

    queryset = Result.objects.none()
    serializer_class = OwnResultSerializer

    def get_queryset(self) -> QuerySet[Result]:
        viewer: Any = self.request.user
        return queries.history_of(viewer, tenant_for(viewer, self.kwargs["slug"]))


def _finding(result: dict[str, Any]) -> Finding:
    check, outcome = Check(result["check"]), Outcome(result["outcome"])
    return Finding(check, outcome, result["summary"], result["next_step"], evidence={"answers": result["answers"]})
