"""Verdicts and recommendations from what was measured. Pure."""

import math
from collections.abc import Iterator, Sequence
from enum import StrEnum

from msgspec import Struct

from isolation.load.measuring import TIMED_OUT, Sample, peak, percentile, service_spans, waits
from isolation.models import LoadTest, Workload
from web.charts import SECONDS

Verdict = Workload.Verdict
#: Each workload with its requests while all sent together.
Together = Sequence[tuple[Workload, Sequence[Sample]]]

#: An objective is for the 95th percentile, which fewer requests than the second do not have.
ALLOWED_SHARE, ENOUGH_REQUESTS = 0.05, 20
#: A stated capacity within this share of the estimate is left alone.
_CLOSE_ENOUGH = 0.8


class Remedy(StrEnum):
    CAPACITY = "capacity"
    LIMIT = "limit"
    DEDICATED = "dedicated"
    OBJECTIVE = "objective"
    ERRORS = "errors"
    NONE = "none"


class Recommendation(Struct, frozen=True):
    kind: Remedy
    title: str
    detail: str
    #: The name of the workload that it is about.
    workload: str = ""
    #: The capacity for each endpoint, or the tenant's requests at once.
    value: int | None = None


def judge(together: Together) -> None:
    """Set each workload's `verdict` and `summary`."""
    lag = percentile((sample.lag for _, samples in together for sample in samples), 0.95) or 0
    delays = [wait - min(own) for _, samples in together if len(own := waits(samples)) > 1 for wait in own]
    delay = percentile(delays, 0.95) if len(delays) >= ENOUGH_REQUESTS else None
    for workload, samples in together:
        workload.verdict, workload.summary = _verdict(workload, [s for s in samples if s.counts], lag, delay)
        if refused := sum(sample.throttled for sample in samples):
            workload.summary += f" Its own limit refused {refused:,} more."


def tried_limits(together: Together) -> list[Workload]:
    """Those whose entered limit refused requests, and is not in force. The result holds only once it is."""
    return [
        workload
        for workload, samples in together
        if any(sample.throttled for sample in samples)
        and workload.source == Workload.Source.ENTERED
        and (workload.concurrency or 0) < ((workload.tenant and workload.tenant.concurrency) or math.inf)
    ]


def _verdict(workload: Workload, samples: list[Sample], lag: float, delay: float | None) -> tuple[str, str]:
    """`lag` is how late the worker itself was, and `delay` what the load added to most requests of any tenant."""
    if not samples:
        return Verdict.UNCLEAR, "None of its requests was measured."
    objective, count = workload.objective or math.inf, len(samples)
    failed, waited = sum(bool(sample.error) for sample in samples), waits(s for s in samples if not s.error)
    late = sum(wait > objective for wait in waited)
    parts = [f"{late:,} began later than {SECONDS(objective)}"] if late else []
    parts += [f"{failed:,} failed or timed out"] if failed else []
    found = f"Of {count:,} request{'s' * (count != 1)}, {' and '.join(parts) or 'none was late or failed'}."
    if failed + sum(wait > objective + lag for wait in waited) > ALLOWED_SHARE * count:
        return Verdict.MISSED, found
    if failed + late > ALLOWED_SHARE * count:
        return Verdict.UNCLEAR, f"{found} The worker itself ran {SECONDS(lag)} late, which could explain that."
    if workload.objective is None:
        return Verdict.SERVED, found
    if count >= ENOUGH_REQUESTS:
        return Verdict.MET, found
    if delay is not None and max(waited) + delay <= objective:
        return Verdict.MET, f"{found} Those are few, but it has room for the wait that others met."
    return Verdict.UNCLEAR, f"{found} That is too few to tell: run the test for longer, or raise the factor."


def recommend(test: LoadTest, together: Together, *, complete: bool = True) -> list[Recommendation]:
    """Call after `judge`. These are estimates, which a second test confirms."""
    served = _served_at_once(together)
    missed = [(workload, samples) for workload, samples in together if workload.verdict == Verdict.MISSED]
    if not missed:
        settled = complete and all(workload.verdict != Verdict.UNCLEAR for workload, _ in together)
        detail = "Every objective was met with this limit, which refused some of its requests."
        limits = [_limit(workload, workload.concurrency or 0, detail) for workload in tried_limits(together)]
        return (limits or [_headroom(test, served)]) if settled else []
    found, crowded = [], []
    for workload, samples in missed:
        if other_cause := _failing(workload, samples) or _too_slow(workload):
            found.append(other_cause)
        else:
            crowded.append(workload)
    if crowded:
        places = max(min(served, _ahead_when_late(together, crowded)), 1)
        found[:0] = [*_capacity(test, places), *_relief(together, crowded, places)]
    return found


def _served_at_once(together: Together) -> int:
    fastest = (
        (samples, workload.alone.first_token_fastest if workload.alone else None) for workload, samples in together
    )
    return peak(span for samples, alone in fastest for span in service_spans(samples, alone))


def _headroom(test: LoadTest, served: int) -> Recommendation:
    detail = f"The server worked on up to {served:,} at once, and kept up."
    if not (test.capacity or test.server.fair_router):
        detail += " It has no capacity stated. To find one, raise the factor until a tenant misses its objective."
    return Recommendation(Remedy.NONE, "Nothing needs to change for this load", detail)


def _failing(workload: Workload, samples: Sequence[Sample]) -> Recommendation | None:
    """A full server makes requests wait or has them refused with 429. Other errors have another cause."""
    errors = [s.error for s in samples if s.error and s.error != TIMED_OUT and "429" not in s.error]
    if len(errors) <= ALLOWED_SHARE * sum(sample.counts for sample in samples):
        return None
    detail = f"For most of them, {max(set(errors), key=errors.count)}. See the logs of the server and the gateways."
    title = f"Find out why {len(errors):,} of the requests of {workload} failed"
    return Recommendation(Remedy.ERRORS, title, detail, workload.name)


def _too_slow(workload: Workload) -> Recommendation | None:
    measured = filter(None, (workload.alone, workload.together))
    fastest = min((each.first_token_fastest for each in measured if each.first_token_fastest), default=0)
    if workload.alone is None or fastest <= (workload.objective or workload.timeout):
        return None
    detail = f"Even alone, its fastest first token took {SECONDS(fastest)}. No limit on others would help."
    return Recommendation(
        Remedy.OBJECTIVE, f"Give {workload} a faster server or a looser objective", detail, workload.name
    )


def _ahead_when_late(together: Together, crowded: list[Workload]) -> int:
    """How many requests were open when first tokens began to come too late for the strictest of these tenants."""
    strictest = min(workload.objective or workload.timeout for workload in crowded)
    usual = ((samples, min(waits(samples), default=0)) for _, samples in together)
    late = (s.ahead for samples, fastest in usual if fastest < strictest for s in samples if (s.wait or 0) >= strictest)
    ahead = percentile(late, 0.1)
    return max((s.ahead for _, samples in together for s in samples), default=0) if ahead is None else int(ahead)


def _capacity(test: LoadTest, places: int) -> Iterator[Recommendation]:
    each = max(places // max(test.endpoints, 1), 1)
    if not test.server.fair_router and each < _CLOSE_ENOUGH * (test.capacity or math.inf):
        detail = (
            f"The server fell behind at about {places:,} at once. With a capacity, further requests wait at the "
            "gateways in fair shares. A light tenant goes ahead of a heavy one's backlog, but still waits for a place."
        )
        yield Recommendation(Remedy.CAPACITY, f"State a capacity of {each:,} for each endpoint", detail, value=each)


def _relief(together: Together, crowded: list[Workload], places: int) -> Iterator[Recommendation]:
    heaviest, own = max(together, key=lambda pair: pair[0].tokens_a_second)
    share = heaviest.tokens_a_second / sum(workload.tokens_a_second for workload, _ in together)
    portion = f"It sends {share:.0%} of the tokens."
    others = _served_at_once([pair for pair in together if pair[0] is not heaviest])
    limit, held = max(places - others, 1), peak((s.sent, s.ended or math.inf) for s in own if not s.throttled)
    can_limit = share > 0.5 and crowded != [heaviest] and limit < held
    if can_limit:
        detail = f"{portion} It had up to {held:,} open, and the others {others:,}. Its excess would get 429."
        yield _limit(heaviest, limit, detail)
    if heaviest in crowded and _misses_alone(heaviest):
        detail = f"{portion} It overloads this server even alone, so it needs more endpoints or larger ones."
        yield Recommendation(Remedy.DEDICATED, f"Give {heaviest} a larger, dedicated server", detail, heaviest.name)
    elif not can_limit:
        detail = f"{portion} The tenants need more than this server has. Adding endpoints would also do."
        yield Recommendation(Remedy.DEDICATED, f"Move {heaviest} to a dedicated server", detail, heaviest.name)


def _limit(workload: Workload, limit: int, detail: str) -> Recommendation:
    title = f"Limit {workload} to {limit:,} request{'s' * (limit != 1)} at once"
    return Recommendation(Remedy.LIMIT, title, detail, workload.name, limit)


def _misses_alone(workload: Workload) -> bool:
    if (alone := workload.alone) is None:
        return False
    return alone.failed > ALLOWED_SHARE * alone.requests or (alone.first_token_p95 or 0) > (
        workload.objective or math.inf
    )
