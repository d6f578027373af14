"""Whether an endpoint keeps salts apart on one route: in plain requests, in long ones, and in every other shape."""

import math
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from typing import Any

from gateway.contract import Closure, Shape
from isolation.probes import survey
from isolation.probes.bodies import COMBINATIONS, Form, on_one_rank, shapes_of, spellings, unstreamed
from isolation.probes.caches import MAKE_HITS_VISIBLE, NO_CONTROL
from isolation.probes.client import NoGateway, OutOfTime, Sender, Unanswered
from isolation.probes.comparison import Sighting
from isolation.probes.findings import Check, Finding, Method, Outcome
from isolation.probes.gauge import Gauge, Probe, fresh_prompt, samples_to_reach
from isolation.probes.profile import Leak, Profile
from isolation.probes.trial import Design, Trial

#: The most that a whole run misses a leak. It is divided among the run's trials.
RUN_MISS_CHANCE = 1e-3
#: The same for each trial of a route that has leaked. Such a route is retried until it passes, so luck adds up.
REOPENING_MISS_CHANCE = 1e-6
CONCURRENCY = 8
#: The longest prompts are tried against all hidden engines only if that is expected to take less than this.
LONGEST_TRIAL_SECONDS = 20

_REMEDY = "Upgrade vLLM, and make sure that no router drops cache_salt and that no external cache ignores it."


def trials_for(route: str) -> int:
    """A long and a longest prompt, each combination of shapes with and without streaming, and the survey."""
    return 3 + sum(2 if unstreamed(form) else 1 for form in COMBINATIONS[route])


@dataclass
class Pool:
    """The engines that serve one model at one endpoint. Its routes share what is found out about them."""

    #: The most that the URL may hide, as the operator states it.
    engines: int
    miss_chance: float
    #: By the server's metrics.
    ranks: int = 1
    confirmed_off: bool = False
    deep: bool = False
    surveyed: bool = False
    reports_everywhere: bool | None = None
    #: An external cache serves all routes alike, so once a trial has waited for one in vain, the others need not.
    may_fill_late: bool = True


class RouteProber:
    """`sender` is of a tenant with the `user` scope. `leak` and `leaking_shapes` are what was seen earlier."""

    def __init__(
        self,
        gauge: Gauge,
        sender: Sender,
        pool: Pool,
        *,
        is_first: bool = False,
        leak: Leak | None = None,
        leaking_shapes: Collection[str] = (),
        on_leak: Callable[[Finding], None] = lambda finding: None,
    ) -> None:
        self._sender, self._pool, self._on_leak = sender, pool, on_leak
        self._is_first, self._leak, self._leaking_shapes = is_first, leak, set(leaking_shapes)
        self._trials: list[dict[str, Any]] = []
        self._leaked: Sighting | None = None
        self._lengths = lengths = survey.Lengths.measure(gauge, sender)
        gauge.concurrency = 2 if lengths.is_slow else CONCURRENCY
        gauge.miscounts = lengths.miscounts
        self._survey_pool(gauge)
        counted = self._find_counts(gauge)
        self._gauge, self.is_counted = counted or gauge.using(words=lengths.long), counted is not None
        self.profile = Profile(
            words=self._gauge.words,
            long_words=lengths.long,
            engines=max(pool.engines, self._gauge.caches),
            caches=self._gauge.caches,
            ranks=pool.ranks,
            late=self._gauge.fill_seconds > 0,
            slow=lengths.is_slow,
            miscounts=lengths.miscounts,
        )

    @property
    def method(self) -> Method:
        """How hits show in plain requests, before any trial."""
        counted = Method.COUNTERS if self._gauge.counting else Method.CACHED_TOKENS
        return counted if self.is_counted else Method.CACHING_OFF if self._pool.confirmed_off else Method.TIMING

    def check(self) -> Finding:
        pool, profile = self._pool, self.profile
        # So that a slow server's first tenants need not wait, its longest prompts are left to a second check.
        postponing = self._is_first and profile.slow and self._lengths.longest > self._lengths.long * 1.1
        plain = self._try((), self._lengths.long, late=pool.may_fill_late, timed=pool.deep)
        if plain.shared is False:
            if not self.is_counted:
                profile.caches = self._gauge.caches = plain.evidence["caches"]
                profile.late = pool.confirmed_off and plain.method == Method.TIMING
            pool.may_fill_late = profile.late
        for sighting in (plain, *([self._try_longest()] if plain.shared is False and not postponing else [])):
            if sighting and sighting.shared:
                return leaked(sighting, profile=profile.as_json(), trials=self._trials)
            if sighting and sighting.shared is None:
                evidence = sighting.evidence | {"trials": self._trials, "profile": profile.as_json()}
                return _finding(Outcome.INCONCLUSIVE, NO_CONTROL, MAKE_HITS_VISIBLE, sighting.method, evidence)
        closed: dict[Shape, Closure] = {shape: Closure.UNSUPPORTED for shape in Shape if shape != Shape.LONG}
        closed |= {Shape.LONG: Closure.PENDING} if postponing else {}
        for form in self._accepted_forms():
            closed |= self._close_shapes(form, profile.forms)
        for form in list(filter(None, map(unstreamed, profile.forms))):
            closed |= self._close_unstreamed(form)
        passed = {shape for form in profile.forms for shape in shapes_of(form)}
        return self._verdict(plain, {shape.value: why.value for shape, why in closed.items() if shape not in passed})

    def _survey_pool(self, gauge: Gauge) -> None:
        pool = self._pool
        if not pool.surveyed:
            pool.engines = max(pool.engines, pool.ranks)
            samples = samples_to_reach(pool.engines, self._miss_chance)
            if (
                self._lengths.is_slow
                and pool.engines > pool.ranks
                and survey.hides_no_engine(gauge, self._sender, samples)
            ):
                pool.engines = pool.ranks
            if pool.ranks > 1 and not survey.takes_ranks(gauge, self._sender, pool.ranks):
                pool.ranks = 1
            pool.surveyed = True

    def _find_counts(self, gauge: Gauge) -> Gauge | None:
        """A gauge whose counts show the hits of every engine, if there is one."""
        pool, sender, chance = self._pool, self._sender, self._miss_chance
        found = survey.find_hits(
            gauge, sender, engines=pool.engines, long_words=self._lengths.long, late=pool.may_fill_late
        )
        if not (found and (caches := survey.count_caches(found, sender, engines=pool.engines, miss_chance=chance))):
            return None
        found.caches = caches
        # Counters are trusted only where they account for every token, so no engine can be missing from them.
        if caches == 1 < pool.engines and not found.counting:
            if pool.reports_everywhere is None:
                samples = samples_to_reach(pool.engines, chance)
                pool.reports_everywhere = survey.reports_everywhere(found, sender, samples)
            return found if pool.reports_everywhere else None
        return found

    @property
    def _miss_chance(self) -> float:
        return min(self._pool.miss_chance, REOPENING_MISS_CHANCE) if self._leak else self._pool.miss_chance

    def _try(
        self, form: Form, words: int, *, late: bool = False, timed: bool = False, design: Design | None = None
    ) -> Sighting:
        """By count if that can tell. Timing follows if it cannot, or if a cache may have gone uncounted."""
        leak = self._leak if self._leak and bool(self._leak.form) == bool(form) else None
        engines = max(self.profile.engines, leak.rarity if leak else 1)
        # If one sender reaches over half of the engines, they are not divided among prompts.
        pairs = not self.is_counted or 2 * self._gauge.caches <= engines
        design = design or Design(engines, self._miss_chance, self._pool.ranks, pairs)
        # The count may be what missed the leak, so it cannot clear a route that timing has failed.
        must_time = bool(leak and leak.timed)

        def trial(words: int, *, counting: bool = False) -> Trial:
            gauge = self._gauge.using(form=form, words=words, late=late or self.profile.late)
            if counting:
                gauge.start_counting()
            return Trial(gauge, self._sender, design)

        def attempt(words: int) -> Sighting:
            counted = trial(words).by_count() if self.is_counted else Sighting(None, Method.TIMING)
            if counted.shared is None and self.is_counted and not (self._gauge.counting or counted.suspicious):
                counted = trial(words, counting=True).by_count()
            if counted.shared or (counted.shared is False and not (timed or must_time or counted.suspicious)):
                return counted
            uncached = self._pool.confirmed_off and not self.is_counted
            by_time = trial(max(words, self._lengths.long * 9 // 10) if form else words).by_timing(uncached=uncached)
            if counted.has_hits and not by_time.shared:
                return counted  # Timing cannot clear what was counted.
            if counted.shared is None or by_time.shared or (must_time and by_time.shared is None):
                return by_time
            return replace(counted, evidence=by_time.evidence | counted.evidence)

        sighting = survey.shortening(attempt, words, least=min(words, self._gauge.words) // 2)
        self._trials.append(sighting.evidence["trial"])
        return sighting

    def _try_longest(self) -> Sighting | None:
        """A prompt that fills the context, or for embeddings one beyond it, if the server takes that."""
        lengths, profile = self._lengths, self.profile
        words = lengths.longest
        if self._gauge.target.route == "embeddings" and lengths.overlong:
            if accepts(self._gauge, self._sender, words=lengths.overlong):
                words = lengths.overlong
            else:
                profile.rejected_words = lengths.overlong
        if words < lengths.long * 1.1 and words != lengths.overlong:
            return None
        requests = 3 * samples_to_reach(profile.engines, self._miss_chance)
        seconds = requests * lengths.seconds * words / lengths.long / self._gauge.concurrency
        in_full = seconds <= LONGEST_TRIAL_SECONDS or (self._leak and self._leak.words > lengths.long)
        return self._try((), words, design=None if in_full else self._visible_design())

    def _visible_design(self) -> Design:
        """For the engines that one sender reaches."""
        return Design(max(self.profile.caches, self.profile.ranks), self._miss_chance, self.profile.ranks)

    def _accepted_forms(self) -> list[Form]:
        gauge, sender = self._gauge, self._sender
        forms: list[Form] = []
        for combination in COMBINATIONS[gauge.target.route]:
            first = (next((s for s in spellings(shape) if accepts(gauge, sender, (s,))), "") for shape in combination)
            form = tuple(filter(None, first))
            together = len(form) > 1 and accepts(gauge, sender, form)
            forms += [form] if together else [(item,) for item in form]
        return forms

    def _close_unstreamed(self, form: Form) -> dict[Shape, Closure]:
        """A router may handle a whole reply with other code than a stream. What closes here leaves the passed forms."""
        if not accepts(self._gauge, self._sender, form):
            return {}
        design = None if self._leak and self._leak.form else self._visible_design()
        closed = self._close_shapes(form, self.profile.unstreamed, design)
        kept = (tuple(item for item in each if shapes_of((item,))[0] not in closed) for each in self.profile.forms)
        self.profile.forms = list(filter(None, kept))
        return closed

    def _close_shapes(self, form: Form, passed: list[Form], design: Design | None = None) -> dict[Shape, Closure]:
        """Try shapes together, and one by one if they do not pass. Adds what passes to `passed`."""
        words = self._gauge.words
        together = self._try(form, words, design=design)
        single = on_one_rank(form)
        if together.shared is False and together.method == Method.TIMING and self._gauge.caches > 1 and single != form:
            together = self._try(single, words) if single else together
        if together.shared is False:
            passed.append(form)
            return {}
        known = [item for item in form if shapes_of((item,))[0] in self._leaking_shapes]
        if together.shared:
            self._leak, self._leaked = Leak.seen_in(together), together
            if not known:
                self._on_leak(leaked(together, profile=self.profile.as_json()))  # Finding the shape can take minutes.
        closed = dict.fromkeys(form if len(form) == 1 else known if together.shared else (), _closure(together))
        if not closed:
            design = Design(self.profile.engines, self._pool.miss_chance, self._pool.ranks)
            alone: dict[str, Sighting] = {}
            for item in form:
                # Only a stream shows whether the first of several sequences hit.
                needs_stream = item == Shape.SEQUENCES and Shape.STREAM in alone and alone[Shape.STREAM].shared is False
                alone[item] = self._try((Shape.STREAM.value, item) if needs_stream else (item,), words, design=design)
            closed = {item: _closure(sighting) for item, sighting in alone.items() if sighting.shared is not False}
        if not closed and not together.shared:
            passed += [tuple(sighting.evidence["trial"]["form"]) for sighting in alone.values()]
            return {}
        closed = closed or dict.fromkeys(form, Closure.LEAKS)  # They leak only in combination.
        rest = tuple(item for item in form if item not in closed)
        return dict(zip(shapes_of(tuple(closed)), closed.values(), strict=True)) | (
            self._close_shapes(rest, passed) if rest else {}
        )

    def _verdict(self, plain: Sighting, closed: dict[str, str]) -> Finding:
        chance = sum(trial["miss_chance"] or 0 for trial in self._trials)
        details = {"trials": self._trials, "profile": self.profile.as_json(), "closed_shapes": closed}
        if leaking := [shape for shape, why in closed.items() if why == Closure.LEAKS]:
            evidence = (self._leaked or plain).evidence | details | {"leak": (self._leak or Leak()).as_json()}
            summary = f"The salt has no effect on requests with {in_words(leaking)}. Those are refused; others passed."
            return _finding(Outcome.FAILED, summary, _REMEDY, plain.method, evidence)
        outcome, salts = Outcome.PASSED, sum(trial["salts"] for trial in self._trials)
        summary = f"None of {salts:,} fresh salts hit another's prompt, while repeats hit."
        if plain.method == Method.CACHING_OFF:
            outcome = Outcome.NOT_APPLICABLE
            summary = f"The server has prefix caching off, and timing {salts:,} fresh salts found no other cache."
        summary += f" {_confidence(self.profile.engines, chance)}"
        if Shape.LONG in closed:
            summary += " Long prompts are refused until they have been tried."
        if unclear := [shape for shape, why in closed.items() if why == Closure.INCONCLUSIVE]:
            summary += f" Hits did not show in requests with {in_words(unclear)}."
        return _finding(outcome, summary, "", plain.method, plain.evidence | details | {"miss_chance": chance})


def accepts(gauge: Gauge, sender: Sender, form: Form = (), words: int = 1) -> bool:
    """An error counts as a refusal only if it repeats, and a plain request is served after it."""
    for _ in range(2):
        try:
            gauge.using(form=form).send([Probe(sender.as_new_user(), fresh_prompt(words))])
        except (NoGateway, OutOfTime):
            raise
        except Unanswered:
            continue
        return True
    gauge.using().send([Probe(sender.as_new_user(), "probe")])
    return False


def leaked(sighting: Sighting, **details: Any) -> Finding:
    trial = sighting.evidence["trial"]
    requests = f" in requests with {in_words(shapes_of(trial['form']))}" if trial["form"] else ""
    seen = "were answered as fast as a hit" if sighting.method == Method.TIMING else "hit another salt's cached prompt"
    summary = (
        f"The endpoint does not keep salts apart: {trial['hits']} of {trial['salts']} fresh salts {seen}{requests}."
    )
    evidence = sighting.evidence | {"trials": [trial], "leak": Leak.seen_in(sighting).as_json()} | details
    return _finding(Outcome.FAILED, summary, _REMEDY, sighting.method, evidence)


_SHAPE_WORDS = {
    Shape.STREAM: "streaming",
    Shape.SEQUENCES: "several sequences",
    Shape.STRUCTURED: "structured output",
    Shape.LIST: "a list of prompts",
    Shape.TOKENIZED: "token ids",
    Shape.CHAT_INPUT: "chat messages",
    Shape.LONG: "long prompts",
    Shape.IMAGE: "images",
}


def in_words(shapes: Collection[str]) -> str:
    return ", ".join(_SHAPE_WORDS.get(Shape(shape), str(shape)) for shape in shapes)


def odds(chance: float | None) -> str:
    """To two figures, rounded to the safe side. A chance of nought comes of having one engine, and is left unsaid."""
    if not chance:
        return ""
    step = 10 ** max(math.floor(math.log10(1 / chance)) - 1, 0)
    return f"1 in {int(1 / chance // step * step):,}" if chance > 1e-9 else "under 1 in a billion"


def _confidence(engines: int, chance: float) -> str:
    if engines == 1:
        return "The endpoint has one engine, so no request can have missed it."
    return f"The chance of having missed a leak on one of {engines} engines is {odds(chance)}."


def _closure(sighting: Sighting) -> Closure:
    return Closure.LEAKS if sighting.shared else Closure.INCONCLUSIVE


def _finding(outcome: Outcome, summary: str, remedy: str, method: str, evidence: dict[str, Any]) -> Finding:
    return Finding(Check.CACHE_SEPARATION, outcome, summary, remedy, method, evidence)
