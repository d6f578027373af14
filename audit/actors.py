"""Who makes a change, who may read one, and the check that every action starts with."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Protocol

from django.core.exceptions import PermissionDenied


class Actor(Protocol):
    @property
    def actor_name(self) -> str:
        """Stored as text, so a record outlives whoever made it."""


@dataclass(frozen=True)
class System:
    """Saltern itself, or someone at its command line. No request can act as this, so every rule lets it through."""

    part: str

    @property
    def actor_name(self) -> str:
        return f"system: {self.part}"


class Viewer(Protocol):
    @property
    def sees_all(self) -> bool: ...

    @property
    def tenant_slugs(self) -> Iterable[str]: ...

    @property
    def hidden_fields(self) -> frozenset[str]:
        """Fields that this viewer is not shown, even in records of their own tenant."""


def reauthenticate(actor: Actor | None) -> None:
    """Check an action's caller again once the writers' lock is held: their access may have ended while they waited."""
    if check := getattr(actor, "reauthenticate", None):
        check()


def require(actor: Actor, rule: Callable[..., bool], *subjects: Any) -> None:
    """Refuse unless `rule` allows it. The rule's docstring is what the refused person reads."""
    if not isinstance(actor, System) and not rule(actor, *subjects):
        raise PermissionDenied(rule.__doc__)


def only_saltern(actor: Actor) -> bool:
    """Only Saltern's own jobs do this."""
    return False


def can_see_all(viewer: Viewer) -> bool:
    """Only operators, security owners and auditors can see this."""
    return viewer.sees_all
