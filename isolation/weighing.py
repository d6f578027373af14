"""How the findings of a check change a route's standing. An outage neither opens nor closes anything."""

from collections.abc import Sequence
from typing import Any

from django.utils import timezone

from gateway.contract import Closure
from isolation.models import Standing
from isolation.probes.findings import Finding, Method, Outcome, worst

#: A leak's `escapes` are the checks that found it after light probes had not. Beyond this the hourly retry is sooner.
MAX_ESCAPES = 7


def holds(standing: Standing, basis: dict[str, Any]) -> bool:
    return standing.proven and standing.basis == basis


def fails_whole_route(finding: Finding) -> bool:
    """A finding lists closed shapes only if plain requests have passed."""
    return finding.outcome == Outcome.FAILED and "closed_shapes" not in finding.evidence


def weigh(standing: Standing, findings: Sequence[Finding], basis: dict[str, Any]) -> None:
    outcome = worst(finding.outcome for finding in findings)
    failures = list(filter(fails_whole_route, findings))
    telling = next(finding for finding in failures or findings if finding.outcome == outcome)
    methods = {finding.method for finding in findings}
    standing.outcome, standing.summary, standing.recheck = outcome, telling.summary, False
    if outcome == Outcome.FAILED:
        known = standing.leak
        standing.leak = _worse_leak(known, telling.evidence.get("leak", {}))
        if known:
            standing.leak["escapes"] = min(known.get("escapes", 0) + bool(standing.clean_probes), MAX_ESCAPES)
        standing.failing_since, standing.clean_probes = standing.failing_since or timezone.now(), 0
    if failures:
        standing.proven, standing.basis, standing.method = False, basis, telling.method
        standing.failed_at = standing.failed_at or timezone.now()
        standing.profile = telling.evidence.get("profile", standing.profile)
    elif Method.UNSALTED in methods:
        standing.proven, standing.basis, standing.method = False, basis, Method.UNSALTED
    elif Method.UNANSWERED in methods:
        return
    elif Method.UNSERVED in methods and (outcome != Outcome.NOT_APPLICABLE or holds(standing, basis)):
        # A proxy in front of a restarting server answers 404 too.
        standing.outcome, standing.summary = Outcome.INCONCLUSIVE, "The route is not served just now."
    elif Method.UNSERVED in methods:
        standing.proven, standing.basis, standing.method = False, basis, Method.UNSERVED
    elif any(finding.outcome == Outcome.INCONCLUSIVE for finding in findings):
        standing.proven, standing.basis = holds(standing, basis), basis
    else:
        _accept_pass(standing, findings, basis)


def _accept_pass(standing: Standing, findings: Sequence[Finding], basis: dict[str, Any]) -> None:
    separation, had_passed = findings[0], holds(standing, basis) and bool(standing.profile)
    closed, before = dict(separation.evidence.get("closed_shapes", {})), standing.closed_shapes
    for shape, why in list(closed.items()):
        if before.get(shape) == Closure.LEAKS:
            closed[shape] = Closure.LEAKS  # Nothing but a pass reopens it.
        elif had_passed and shape not in before and why != Closure.LEAKS:
            standing.recheck = True
            if why == Closure.INCONCLUSIVE:
                del closed[shape]  # As for a whole route, noise does not undo current evidence.
    earlier_forms = standing.profile.get("forms", [])
    standing.profile = dict(separation.evidence.get("profile", {}))
    if closed.keys() != separation.evidence.get("closed_shapes", {}).keys():
        standing.profile["forms"] = earlier_forms
    standing.proven, standing.basis, standing.failed_at, standing.closed_shapes = True, basis, None, closed
    standing.confirmed_at, standing.missed_probes = timezone.now(), 0
    standing.method = next((finding.method for finding in findings if finding.method), "")
    if Closure.LEAKS in closed.values():
        standing.outcome = Outcome.FAILED
        return
    standing.failing_since, standing.leak = None, {}
    if standing.method == Method.CACHING_OFF:
        standing.outcome = Outcome.NOT_APPLICABLE
        standing.summary = next(finding.summary for finding in findings if finding.method == Method.CACHING_OFF)


def _worse_leak(known: dict[str, Any], seen: dict[str, Any]) -> dict[str, Any]:
    """A leak that shows at once today may be the rare one, or the uncounted one, that was hard to see yesterday."""
    if not (known and seen):
        return seen or known
    return seen | {"rarity": max(known["rarity"], seen["rarity"]), "timed": known["timed"] or seen["timed"]}
