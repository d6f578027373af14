"""The checks that ask who reaches whose cache."""

import secrets
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

from isolation.probes import comparison, timing
from isolation.probes.client import Sender
from isolation.probes.comparison import Sighting
from isolation.probes.findings import Check, Finding, Method, Outcome
from isolation.probes.gauge import Gauge, Probe, fresh_prompt, is_known_miss

NO_CONTROL = "A tenant's own repeat of a prompt could not be told from a miss, so a leak would not have shown."
MAKE_HITS_VISIBLE = (
    "Start vLLM with --enable-prefix-caching and --enable-prompt-tokens-details, or check again when it is quieter."
)
#: Each is read twice before a rotation, since nothing can be put in the old cache afterwards.
ROTATION_ROUNDS = 20


def judged(check: Check, sighting: Sighting, *, shared: bool, passed: str, failed: str, remedy: str) -> Finding:
    """`shared` is what the sighting should have been. Only a hit can fail a check: a miss has harmless causes."""
    if sighting.shared is None:
        return Finding(check, Outcome.INCONCLUSIVE, NO_CONTROL, MAKE_HITS_VISIBLE, sighting.method, sighting.evidence)
    if sighting.shared == shared:
        return Finding(check, Outcome.PASSED, passed, "", sighting.method, sighting.evidence)
    outcome = Outcome.FAILED if sighting.shared else Outcome.INCONCLUSIVE
    return Finding(check, outcome, failed, remedy, sighting.method, sighting.evidence)


def caching_is_off(check: Check) -> Finding:
    summary = "Prefix caching is off, so there is no cache for a client's salt to choose."
    return Finding(check, Outcome.NOT_APPLICABLE, summary, method=Method.CACHING_OFF)


def tenants_apart(sighting: Sighting) -> Finding:
    return judged(
        Check.CACHE_SEPARATION,
        sighting,
        shared=False,
        passed="A tenant's own repeat hit the cache, and another tenant's copy missed.",
        failed="The server keeps salts apart, yet one tenant hit another's cached prompt: they were given one salt.",
        remedy="Take this gateway out of service: it must give each tenant its own salt.",
    )


def client_salt(gauge: Gauge, sender: Sender, stranger: Sender, *, after: Sighting | None) -> Finding:
    """A forged salt must not take the sender out of its cache. If it does, see whether a stranger can follow."""
    salt = secrets.token_urlsafe(32)
    forger, accomplice = (replace(each, forged_salt=salt) for each in (sender, stranger))
    sighting = comparison.expect_shared(gauge, sender, forger, after=after)
    if sighting.shared is False and (met := comparison.compare(gauge, forger, accomplice)).shared:
        summary = "Two tenants that sent the same salt shared a cached prompt."
        remedy = "Take this gateway out of service: it must replace every salt that a client sends."
        return Finding(Check.CLIENT_SALT, Outcome.FAILED, summary, remedy, met.method, met.evidence)
    return judged(
        Check.CLIENT_SALT,
        sighting,
        shared=True,
        passed="A salt sent in the body and in X-Cache-Salt left the tenant in its own cache.",
        failed="A repeat that carried a salt of the client's missed the cache.",
        remedy="Check again when the server is quieter.",
    )


def rotation(gauge: Gauge, rotated: Sender, witness: Sender, rotate: Callable[[], None], *, timed: bool) -> Finding:
    """The witness keeps its salt. Its hit shows that the rotated tenant did not miss through eviction."""
    sighting = Sighting(None, Method.TIMING) if timed else _counted_rotation(gauge, rotated, witness, rotate)
    if sighting.shared is None:
        sighting = _timed_rotation(gauge, rotated, witness, rotate)
    return judged(
        Check.ROTATION,
        sighting,
        shared=False,
        passed="After its salt was replaced, a probe tenant missed its earlier prompt, while another still hit.",
        failed="A probe tenant still hit its old cache after every replica had confirmed its new salt.",
        remedy="Restart the gateways and check again. Until this passes, no rotation can be relied on.",
    )


def _counted_rotation(gauge: Gauge, rotated: Sender, witness: Sender, rotate: Callable[[], None]) -> Sighting:
    prompts = {sender: gauge.prompt() for sender in (witness, rotated)}
    for sender, prompt in prompts.items():
        gauge.prime(sender, prompt)
    rotate()
    probe, control = (gauge.read(sender, prompts[sender]) for sender in (rotated, witness))
    evidence = {"probe": probe.as_json(), "control": control.as_json()}
    if probe.hit:
        return Sighting(True, probe.method, evidence)
    return Sighting(False if is_known_miss(probe, control) else None, control.method, evidence)


def _timed_rotation(gauge: Gauge, rotated: Sender, witness: Sender, rotate: Callable[[], None]) -> Sighting:
    ask, target, words = gauge.client.ask, gauge.target, comparison.timing_words(gauge, rotated)
    pairs = [(fresh_prompt(words), fresh_prompt(words)) for _ in range(ROTATION_ROUNDS)]
    for witnessed, old in pairs:
        for sender, prompt in ((witness, witnessed), (rotated, old)):
            gauge.send([Probe(sender, prompt)] * (4 * gauge.caches - 3))
    gauge.wait()
    rotate()

    def rounds() -> Iterator[timing.Round]:
        for witnessed, old in pairs:
            yield timing.Round(
                cold=partial(ask, rotated, target, fresh_prompt(words)),
                control=partial(ask, witness, target, witnessed),
                probe=partial(ask, rotated, target, old),
            )

    shared, evidence = timing.measure(rounds(), [look for look in timing.LOOKS if look <= ROTATION_ROUNDS])
    return Sighting(shared, Method.TIMING, evidence)
