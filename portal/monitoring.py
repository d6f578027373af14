"""The portal's own health, for Prometheus. It is read from the database, so every process reports the same."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

from django.db.models import Count
from django.http import HttpResponse
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import extend_schema
from prometheus_client import generate_latest
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector
from rest_framework import views

from rotation.models import Rotation
from rotation.models.rotations import stalled
from rotation.queries import plans
from tenants.authentication import SeesAll
from tenants.rollout.queries import Fleet, newest_version, open_divergences, replica_state
from usage.models import Alert, Heartbeat

REPLICA_STATES = ("current", "lagging", "degraded", "diverged", "stalled")


class Health(Collector):
    def collect(self) -> Iterator[Metric]:
        overdue, stuck = plans.overdue(plans.current()), Rotation.objects.filter(stalled())
        yield GaugeMetricFamily("saltern_rotations_overdue", "Salts past their maximum age.", overdue.count())
        yield GaugeMetricFamily("saltern_rotations_stalled", "Rotations that have stopped moving.", stuck.count())
        yield GaugeMetricFamily("saltern_divergences_open", "Unreconciled restores.", open_divergences().count())

        newest = newest_version()
        yield GaugeMetricFamily("saltern_config_version", "The number of the newest config.", newest.number)
        states = Counter(replica_state(replica, newest) for replica in Fleet.now().replicas)
        yield _by("state", "saltern_replicas", "Gateway replicas.", {state: states[state] for state in REPLICA_STATES})

        alerts = dict(Alert.objects.filter(cleared_at=None).order_by().values_list("kind").annotate(Count("pk")))
        yield _by("kind", "saltern_alerts_open", "Tenants' open alerts.", dict.fromkeys(Alert.Kind.values, 0) | alerts)

        beats = list(Heartbeat.objects.all())
        # Zero for a task that has never run, so that a worker which was never started counts as silent.
        runs = dict.fromkeys(Heartbeat.Job.values, 0.0) | {beat.job: beat.at.timestamp() for beat in beats}
        yield _by("task", "saltern_task_last_run_timestamp_seconds", "When a periodic task last ran.", runs)
        failing = {beat.job: bool(beat.problem) for beat in beats}
        yield _by("task", "saltern_task_failing", "1 if its last run could not do all its work.", failing)


class HealthMetrics(views.APIView):
    permission_classes = (SeesAll,)

    @extend_schema(responses={(200, "text/plain"): OpenApiTypes.STR})
    def get(self, request: Any) -> HttpResponse:
        """The portal's own health, in Prometheus's text format."""
        return HttpResponse(generate_latest(Health()), content_type="text/plain; version=0.0.4; charset=utf-8")


def _by(label: str, name: str, description: str, values: Mapping[str, float]) -> Metric:
    family = GaugeMetricFamily(name, description, labels=[label])
    for key, value in values.items():
        family.add_metric([key], value)
    return family
