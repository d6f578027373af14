"""The checks that ask who reaches whose cache."""

import secrets
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

from isolation.probes import comparison, timing
from isolation.probes.client import Sender
from isolation.probes.comparison import Sighting
from isolation.probes.findings import Check, Finding, Method, Outcome
from isolation.probes.gauge import Gauge, fresh_prompt, is_known_miss

NO_CONTROL = "A tenant's own repeat of a prompt could not be told from a miss, so a leak would not have shown."
MAKE_HITS_VISIBLE = (
    "Start vLLM with --enable-prefix-caching and --enable-prompt-tokens-details, or check again when it is quieter."
)
#: Each is read twice before a rotation, since nothing can be put in the old cache afterwards.
ROTATION_ROUNDS = 20


def judged(check: Check, sighting: Sighting, *, shared: bool, passed: str, failed: str, remedy: str) -> Finding:
    """`shared` is what the sighting should have been."""
    if sighting.shared is None:
        return Finding(check, Outcome.INCONCLUSIVE, NO_CONTROL, MAKE_HITS_VISIBLE, sighting.method, sighting.evidence)
    if sighting.shared == shared:
        return Finding(check, Outcome.PASSED, passed, "", sighting.method, sighting.evidence)
    return Finding(check, Outcome.FAILED, failed, remedy, sighting.method, sighting.evidence)


def separation(sighting: Sighting) -> Finding:
    return judged(
        Check.CACHE_SEPARATION,
        sighting,
        shared=False,
        passed="A tenant's own repeat hit the cache, and another tenant's copy missed.",
        failed="One tenant hit another tenant's cached prompt: the salt has no effect on this route.",
        remedy="Upgrade vLLM, and make sure that nothing between it and the gateway drops cache_salt.",
    )


def caching_is_off(check: Check) -> Finding:
    summary = "The server confirms that prefix caching is off, so there is no cache to share and none was measured."
    return Finding(check, Outcome.NOT_APPLICABLE, summary, method=Method.CACHING_OFF)


def forging(sender: Sender) -> Sender:
    return replace(sender, forged_salt=secrets.token_urlsafe(32))


def client_salt(sighting: Sighting) -> Finding:
    """Of a sender against itself `forging` a salt, which would take it to another cache if it were heeded."""
    return judged(
        Check.CLIENT_SALT,
        sighting,
        shared=True,
        passed="A salt sent in the body and in X-Cache-Salt left the tenant in its own cache.",
        failed="A salt sent by the client moved the tenant to another cache.",
        remedy="Take this gateway out of service: it must replace every salt that a client sends.",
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
        gauge.client.ask(sender, gauge.target, prompt)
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
        ask(witness, target, witnessed)
        ask(rotated, target, old)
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
