"""The words in which a check reports."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any


class Outcome(StrEnum):
    """From worst to least telling."""

    FAILED = "failed"
    INCONCLUSIVE = "inconclusive"
    PASSED = "passed"
    NOT_APPLICABLE = "not_applicable"


UNSETTLED = (Outcome.FAILED, Outcome.INCONCLUSIVE)


class Check(StrEnum):
    CACHE_SEPARATION = "cache_separation"
    CLIENT_SALT = "client_salt"
    SALT_SECRECY = "salt_secrecy"
    MODEL_ALLOWLIST = "model_allowlist"
    LIMITS = "limits"
    SERVER_VERSION = "server_version"
    DENIED_ROUTES = "denied_routes"
    SCRAPING = "scraping"
    ROTATION = "rotation"
    REPLICA_SALTS = "replica_salts"
    TENANT_SEPARATION = "tenant_separation"
    GROUP_SHARING = "group_sharing"
    DEDICATION = "dedication"
    DIRECT_ACCESS = "direct_access"


#: Made for each model and route. Together they decide whether that route is open.
ROUTE_CHECKS = (Check.CACHE_SEPARATION, Check.CLIENT_SALT, Check.SALT_SECRECY, Check.MODEL_ALLOWLIST, Check.LIMITS)


class Method(StrEnum):
    """How a hit was told from a miss, from the cheapest way to the dearest, or else why it was not."""

    CACHED_TOKENS = "cached_tokens"
    COUNTERS = "counters"
    TIMING = "timing"
    CACHING_OFF = "caching_off"
    UNSERVED = "unserved"
    #: The route takes no salt, and the endpoint has a prefix cache.
    UNSALTED = "unsalted"
    UNANSWERED = "unanswered"
    #: A light probe found that the endpoint no longer behaves as it did in its last full check.
    CHANGED = "changed"
    #: A check of the gateways' salts could not tell, because the route that it used leaks.
    ROUTE_LEAKS = "route_leaks"


MEASURED = (Method.CACHED_TOKENS, Method.COUNTERS, Method.TIMING)


@dataclass(frozen=True)
class Finding:
    """It is stored and shown, so it never quotes a reply: a faulty gateway could have left a salt in one."""

    check: Check
    outcome: Outcome
    summary: str
    next_step: str = ""
    method: str = ""
    evidence: dict[str, Any] = field(default_factory=dict)


def worst(outcomes: Iterable[str]) -> Outcome:
    found = set(outcomes)
    return next((outcome for outcome in Outcome if outcome in found), Outcome.NOT_APPLICABLE)


def verdict(outcomes: Iterable[str]) -> Outcome:
    """Of a whole run. One in which nothing applied has proved nothing."""
    outcome = worst(outcomes)
    return Outcome.INCONCLUSIVE if outcome == Outcome.NOT_APPLICABLE else outcome
