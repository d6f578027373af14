"""The tables of the period's load tests."""

from collections.abc import Callable, Iterator

from django.db.models import QuerySet

from evidence.pack.scope import Scope
from evidence.pack.table import Row, streamed, table
from isolation.models import LoadTest, Workload


@table(
    "Load tests",
    "id requested_at* finished_at server* status* simulated* vllm_version* factor* seconds* capacity endpoints "
    "recommendations* requested_by reason note",
    whole_only=True,
    latest=True,
)
def load_tests(scope: Scope) -> Iterator[Row]:
    """Each run of synthetic traffic through the gateways, at the tenants' own rates times the factor."""
    return streamed(
        _ended(scope).select_related("server").order_by("requested_at"),
        recommendations=lambda test: [each["title"] for each in test.recommendations],
    )


@table(
    "Load test results",
    "at* test_id server* tenant* verdict* simulated factor* source model rpm concurrency prompt_tokens output_tokens "
    "objective_ms* alone_ms* together_ms* alone_tokens_a_second together_tokens_a_second summary",
    latest=True,
)
def load_test_results(scope: Scope) -> Iterator[Row]:
    """Each tenant's time to first token at the 95th percentile, alone and with all the others sending too."""
    workloads = scope.own(Workload.objects.filter(test__in=_ended(scope))).exclude(verdict="")
    return streamed(
        workloads.select_related("test__server"),
        at=lambda workload: workload.test.finished_at,
        server=lambda workload: workload.test.server,
        tenant=lambda workload: workload.name,
        simulated=lambda workload: workload.test.simulated,
        factor=lambda workload: workload.test.factor,
        rpm=lambda workload: round(workload.rpm, 2),
        alone_ms=_figure("alone", "first_token_p95", 1000),
        together_ms=_figure("together", "first_token_p95", 1000),
        alone_tokens_a_second=_figure("alone", "tokens_a_second"),
        together_tokens_a_second=_figure("together", "tokens_a_second"),
    )


def _ended(scope: Scope) -> QuerySet[LoadTest]:
    return LoadTest.objects.filter(scope.during("finished_at"))


def _figure(phase: str, name: str, scale: int = 1) -> Callable[[Workload], int | None]:
    def read(workload: Workload) -> int | None:
        value = workload.measurements.get(phase, {}).get(name)
        return None if value is None else round(value * scale)

    return read
