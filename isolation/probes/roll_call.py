"""Shows every pair of tenants apart with a number of requests linear in their count.

All send the same prompt in turn. Each must miss, which sets it apart from everyone before it, and must then hit its
own copy through every gateway, which is its control and shows that the gateways hold one salt for it.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from isolation.probes import caches, comparison
from isolation.probes.client import Sender
from isolation.probes.comparison import Sighting
from isolation.probes.findings import Check, Finding, Method
from isolation.probes.gauge import Gauge, is_known_miss


@dataclass(frozen=True)
class Member:
    """One tenant of those that hold a salt."""

    sender: Sender
    #: Under the scopes `key` and `user`: another key or user of the tenant, who must miss as a stranger does.
    neighbour: Sender | None = None


class RollCall:
    def __init__(self, gauge: Gauge, stranger: Sender, gateways: Sequence[str], prompt: str, *, timed: bool) -> None:
        """`stranger` is a probe tenant, so that even the first tenant has somebody's cache to stay out of."""
        self._gauge, self._stranger, self._gateways, self._prompt = gauge, stranger, gateways, prompt
        #: Makes a comparison go straight to timing.
        self._after = Sighting(None, Method.TIMING) if timed else None
        if not timed:
            gauge.prime(stranger, prompt)

    def call(self, members: Sequence[Member]) -> list[Finding]:
        """What holds for all of `members`: one tenant, or the tenants of a sharing group."""
        first, *partners = members
        apart, replicas = self._answer(first.sender)
        if first.neighbour and apart.shared is False:
            apart = comparison.compare(self._gauge, first.sender, first.neighbour, after=apart)
        findings = [_separation(apart, scoped=first.neighbour is not None), *replicas]
        if partners and apart.shared is False:
            sightings = [self._shares(first.sender, partner.sender, apart) for partner in partners]
            findings.append(_sharing(_least_shared(sightings)))
        return findings

    def held_throughout(self) -> bool:
        """Whether the first copy outlived the roll call. If it was evicted, some misses may have been for that."""
        return self._after is not None or self._gauge.read(self._stranger, self._prompt).hit

    def _answer(self, sender: Sender) -> tuple[Sighting, list[Finding]]:
        apart = None if self._after else self._count(sender)
        if apart is None:
            apart = comparison.compare(self._gauge, sender, self._stranger, after=self._after)
        elsewhere = [replace(sender, gateway=gateway) for gateway in self._gateways if gateway != sender.gateway]
        # Timing every tenant on every replica would cost more than it adds to the replicas' own reports.
        if apart.shared is not False or apart.method == Method.TIMING or not elsewhere:
            return apart, []
        return apart, [_one_salt(_least_shared([self._shares(sender, other, apart) for other in elsewhere]))]

    def _count(self, sender: Sender) -> Sighting | None:
        probe = self._gauge.prime(sender, self._prompt)
        if probe.hit:
            return Sighting(True, probe.method, {"probe": probe.as_json()})
        control = self._gauge.read(sender, self._prompt)
        evidence = {"probe": probe.as_json(), "control": control.as_json()}
        return Sighting(False, control.method, evidence, self._prompt) if is_known_miss(probe, control) else None

    def _shares(self, owner: Sender, other: Sender, after: Sighting) -> Sighting:
        """On a fresh prompt. Everyone has sent the common one, so a hit on that could be in anybody's cache."""
        return comparison.expect_shared(self._gauge, owner, other, after=replace(after, primed=""))


def _least_shared(sightings: Sequence[Sighting]) -> Sighting:
    return min(sightings, key=lambda sighting: (False, None, True).index(sighting.shared))


def _separation(sighting: Sighting, *, scoped: bool) -> Finding:
    whose = "another tenant, key or user" if scoped else "another tenant"
    return caches.judged(
        Check.TENANT_SEPARATION,
        sighting,
        shared=False,
        passed=f"The tenant hit its own cached prompt, and shared none with {whose}.",
        failed=f"A cached prompt was shared with {whose}.",
        remedy="The route itself passes, so suspend the tenant and rotate its salt as an emergency.",
    )


def _sharing(sighting: Sighting) -> Finding:
    return caches.judged(
        Check.GROUP_SHARING,
        sighting,
        shared=True,
        passed="The tenants of the sharing group hit each other's cached prompt.",
        failed="A tenant of the sharing group missed its partner's cached prompt.",
        remedy="Check again when the server is quieter. If it misses again, rotate the group's salt.",
    )


def _one_salt(sighting: Sighting) -> Finding:
    return caches.judged(
        Check.REPLICA_SALTS,
        sighting,
        shared=True,
        passed="Every replica reports the current salt from Vault, and a prompt sent through one hit through the rest.",
        failed="A prompt sent through one replica missed through another, so one of them may not use the salt.",
        remedy="Restart the replicas, and make sure that they read the same Vault.",
    )
