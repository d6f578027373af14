"""The light probe: small trials, about once a minute, for a leak that starts with no change of version.

It can close a route and never opens one. It tries the caches that one sender reaches in every form of request, and
the engines that a router may hide in one form at a time.
"""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from isolation.probes.bodies import Form
from isolation.probes.client import NoGateway, OutOfTime, Sender, Unanswered
from isolation.probes.findings import Check, Finding, Method, Outcome
from isolation.probes.gauge import LONG_TOKENS, Gauge, fitting
from isolation.probes.profile import Leak, Profile
from isolation.probes.separation import accepts, leaked
from isolation.probes.trial import Design, Trial

#: Of one trial, by the cautious count that allows for a cache that fills late. For 8 engines that is one round.
MISS_CHANCE = 0.3
MAX_ENGINES = 8
#: A crowd sized for this many engines has two of its senders meet on some one of eight 96 times in 100.
MEETING_ENGINES = 3
#: Long prompts for the other routes are sent only while the probe has taken less than this.
BUDGET_SECONDS = 6


@dataclass(frozen=True)
class Watch:
    """One route of a model at one endpoint, as its last full check left it."""

    gauge: Gauge
    profile: Profile
    method: str
    #: What closed the route or a shape of it. That alone is then looked for, to see when it is mended.
    leak: Leak | None = None


@dataclass(frozen=True)
class _Step:
    watch: Watch
    form: Form
    words: int
    design: Design
    late: bool = False
    optional: bool = False
    #: The length of an input that the server must still reject.
    overlong: int = 0


def probe(watches: Sequence[Watch], sender: Sender, turn: int) -> list[Finding | None]:
    """A finding for each watch, or None if there was no time for it. `turn` decides which come first."""
    found: dict[int, Finding] = {}
    deadline, out_of_time = time.monotonic() + BUDGET_SECONDS, None
    for step in _steps(watches, turn):
        earlier = found.get(id(step.watch))
        if earlier and (earlier.outcome == Outcome.FAILED or earlier.method == Method.UNANSWERED):
            continue
        if step.optional and time.monotonic() > deadline:
            continue
        try:
            finding = _take(step, sender)
        except NoGateway:
            if not any(finding.outcome == Outcome.FAILED for finding in found.values()):
                raise
            break  # A leak that was seen stands.
        except OutOfTime as error:
            out_of_time = _unanswered(error)
            break
        except Unanswered as error:
            finding = _unanswered(error)
        found[id(step.watch)] = min(earlier or finding, finding, key=_precedence)
    answered = any(finding.method != Method.UNANSWERED for finding in found.values())
    return [found.get(id(watch), None if answered else out_of_time) for watch in watches]


def _steps(watches: Sequence[Watch], turn: int) -> Iterator[_Step]:
    lap, start = divmod(turn, len(watches))
    rotated = [*watches[start:], *watches[:start]]
    sound = [watch for watch in rotated if not watch.leak]
    for number, watch in enumerate(sound):
        forms, counted = watch.profile.forms, watch.method == Method.CACHED_TOKENS
        yield replace(_step(watch, ()), overlong=watch.profile.rejected_words, late=number == 0 and not counted)
        # Without counts every prompt is a long one, so the forms take turns.
        due = forms if counted or not forms else [forms[turn % len(forms)]]
        due = [*due, *watch.profile.unstreamed] if counted and turn % 2 == 0 else due
        yield from (_step(watch, form) for form in due)
    for watch in sound[:1]:
        forms = [(), *watch.profile.forms]
        if _may_hide_engines(watch):
            hidden = Design(min(watch.profile.engines, MAX_ENGINES), MISS_CHANCE, watch.profile.ranks)
            yield replace(_step(watch, forms[lap % len(forms)]), design=hidden)
    for watch in rotated:
        if leak := watch.leak:
            engines = min(max(leak.rarity, watch.profile.engines), MAX_ENGINES)
            words = min(leak.words, 2 * _long_words(watch))
            yield _Step(watch, leak.form, words, Design(engines, MISS_CHANCE, watch.profile.ranks), late=True)
    for number, watch in enumerate(sound):
        if watch.method == Method.CACHED_TOKENS:
            yield _long_step(watch, is_first=number == 0)


def _may_hide_engines(watch: Watch) -> bool:
    return 2 * watch.profile.caches <= watch.profile.engines and watch.method != Method.COUNTERS


def _long_step(watch: Watch, *, is_first: bool) -> _Step:
    """An external cache serves all routes alike, so one route waits for it, and allows for one in each engine."""
    step = replace(_step(watch, ()), words=_long_words(watch), late=is_first, optional=not is_first)
    if is_first and _may_hide_engines(watch) and not watch.profile.slow:
        return replace(step, design=replace(step.design, engines=max(step.design.engines, MEETING_ENGINES)))
    return step


def _step(watch: Watch, form: Form) -> _Step:
    profile, counted = watch.profile, watch.method == Method.CACHED_TOKENS
    engines = min(max(profile.caches, profile.ranks), MAX_ENGINES)
    design = Design(engines, MISS_CHANCE, profile.ranks, pairs=False)
    # Where no count may show a hit, time must, and that takes a long prompt.
    return _Step(watch, form, profile.words if counted else _long_words(watch) * 9 // 10, design)


def _long_words(watch: Watch) -> int:
    return watch.profile.long_words or fitting(LONG_TOKENS, watch.gauge.context)


def _take(step: _Step, sender: Sender) -> Finding:
    watch, off = step.watch, step.watch.method == Method.CACHING_OFF
    gauge = watch.profile.tune(watch.gauge, watch.method).using(form=step.form, words=step.words, late=step.late)
    design = step.design if watch.method == Method.CACHED_TOKENS else replace(step.design, spare_rounds=0)
    sighting = Trial(gauge, sender, design).by_count()
    if sighting.suspicious:
        gauge.words = max(gauge.words, _long_words(watch) * 9 // 10)
        timed = Trial(gauge, sender, replace(design, miss_chance=0.01)).by_timing(uncached=off)
        sighting = timed if timed.shared else sighting
    if sighting.shared:
        return leaked(sighting)
    if sighting.has_hits:
        return _changed("A few fresh salts were counted as hits.")
    if off and sighting.shared is False:
        return _changed("The endpoint has begun to cache prompts.")
    if step.overlong and accepts(gauge, sender, words=step.overlong):
        return _changed("The endpoint has begun to accept inputs beyond its context.")
    if sighting.shared is None and watch.method == Method.CACHED_TOKENS:
        return Finding(Check.CACHE_SEPARATION, Outcome.INCONCLUSIVE, "Repeated prompts no longer show as hits.")
    return Finding(Check.CACHE_SEPARATION, Outcome.PASSED, "The light probe found no leak.", method=watch.method)


def _changed(summary: str) -> Finding:
    return Finding(Check.CACHE_SEPARATION, Outcome.INCONCLUSIVE, summary, method=Method.CHANGED)


def _precedence(finding: Finding) -> int:
    """A missing control comes last: one that hit in another trial shows that the route's hits can be seen."""
    if finding.outcome == Outcome.INCONCLUSIVE:
        return 1 if finding.method else 3
    return 0 if finding.outcome == Outcome.FAILED else 2


def _unanswered(error: Unanswered) -> Finding:
    return Finding(Check.CACHE_SEPARATION, Outcome.INCONCLUSIVE, str(error), method=Method.UNANSWERED)
