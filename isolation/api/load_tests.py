from typing import Any

from rest_framework import serializers

from isolation.filters import LoadTestFilter
from isolation.load import measuring
from isolation.load.judging import Remedy
from isolation.load.operations import RunLoadTest, StopLoadTest
from isolation.models import LoadTest, Workload
from tenants.authentication import SeesAll
from web.views import ResourceViewSet


def _series(help_text: str, of: Any = serializers.FloatField) -> Any:
    return serializers.ListField(child=of(allow_null=True), help_text=help_text)


class LoadMeasurementSerializer(serializers.Serializer):
    """Times are in seconds. Tokens a second are those generated, or on a route that generates none, those read."""

    requests = serializers.IntegerField()
    throttled = serializers.IntegerField(help_text="Further requests, refused for the tenant's own limit.")
    failed = serializers.IntegerField()
    errors = serializers.DictField(child=serializers.IntegerField(), help_text="By cause.")  # type: ignore[assignment]
    first_token_median = serializers.FloatField(allow_null=True)
    first_token_p95 = serializers.FloatField(allow_null=True)
    tokens_a_second = serializers.FloatField()
    reply_tokens_a_second = serializers.FloatField(allow_null=True, help_text="The median speed of one reply.")
    prompt_tokens = serializers.IntegerField(allow_null=True, help_text="The mean, as the server counted them.")
    first_token_series = _series("The 95th percentile for each of the test's `times`.")
    throughput_series = _series("Tokens a second for each of the test's `times`.")


class WorkloadSerializer(serializers.ModelSerializer):
    tenant = serializers.CharField(allow_null=True)
    alone = LoadMeasurementSerializer(allow_null=True)
    together = LoadMeasurementSerializer(allow_null=True)

    class Meta:
        model = Workload
        fields = (
            *("name", "tenant", "source", "model", "route", "rpm", "limited", "prompt_tokens", "cached_tokens"),
            *("output_tokens", "objective_ms", "weight", "concurrency", "verdict", "summary", "alone", "together"),
        )


class RecommendationSerializer(serializers.Serializer):
    kind = serializers.ChoiceField([remedy.value for remedy in Remedy])
    title = serializers.CharField()
    detail = serializers.CharField()
    workload = serializers.CharField(allow_blank=True)
    value = serializers.IntegerField(allow_null=True, help_text="The capacity, or the tenant's requests at once.")


class OccupancySerializer(serializers.Serializer):
    open = _series("The most requests that were open, for each of `times`.", serializers.IntegerField)
    served = _series("The most that the server was working on.", serializers.IntegerField)


class LoadTestSerializer(serializers.ModelSerializer):
    server = serializers.CharField()
    recommendations = RecommendationSerializer(many=True)

    class Meta:
        model = LoadTest
        fields: tuple[str, ...] = (
            *("id", "status", "note", "step", "server", "seconds", "factor", "requested_by", "reason"),
            *("vllm_version", "simulated", "capacity", "endpoints", "recommendations"),
            *("requested_at", "started_at", "finished_at"),
        )


class LoadTestDetailSerializer(LoadTestSerializer):
    times = serializers.SerializerMethodField(help_text="The second at which each interval of a series ends.")
    occupancy = OccupancySerializer(allow_null=True)
    workloads = WorkloadSerializer(many=True)

    class Meta(LoadTestSerializer.Meta):
        fields = (*LoadTestSerializer.Meta.fields, "times", "occupancy", "workloads")

    def get_times(self, test: LoadTest) -> list[float]:
        return measuring.times(test.seconds)


class LoadTests(ResourceViewSet):
    """Load tests, newest first."""

    permission_classes = (SeesAll,)
    queryset = LoadTest.objects.select_related("server")
    filterset_class = LoadTestFilter
    serializer_class = LoadTestSerializer
    detail_serializer_class = LoadTestDetailSerializer

    def get_queryset(self) -> Any:
        tests = super().get_queryset()
        return tests if self.action == "list" else tests.prefetch_related("workloads__tenant")

    create = RunLoadTest.as_api_method(LoadTestDetailSerializer, 201)
    stop = StopLoadTest.as_api_action("stop", LoadTestDetailSerializer)
