from dataclasses import dataclass

from tenants.models import Duty, DutyKind, Person

PURPOSES = {
    DutyKind.RELEASE_REVIEW: "Reviews each vLLM release for changes to routes, fields and caching.",
    DutyKind.ALLOWLIST_REVIEW: "Keeps the open routes, body fields and models to what tenants need.",
    DutyKind.MONITORING: "Watches alerts, gateways and the tenants' traffic.",
    DutyKind.SALT_ROTATION: "Sees that salts rotate on schedule, and leads emergency rotations.",
    DutyKind.KEY_ROTATION: "Sees that keys and tokens are replaced before they expire, and when people leave.",
    DutyKind.RETESTING: "Reruns the isolation checks, and follows up those that fail or go stale.",
}


@dataclass(frozen=True)
class DutyAssignment:
    """A duty, with whoever was last named for it."""

    kind: DutyKind
    holder: Person | None

    @property
    def purpose(self) -> str:
        return PURPOSES[self.kind]

    @property
    def vacant(self) -> bool:
        return self.holder is None or not self.holder.is_active


def holders() -> dict[DutyKind, Person | None]:
    """Each duty with whoever was last named for it, who may since have left."""
    named = {duty.kind: duty.holder for duty in Duty.objects.select_related("holder")}
    return {kind: named.get(kind) for kind in DutyKind}


def assignments() -> list[DutyAssignment]:
    return [DutyAssignment(kind, holder) for kind, holder in holders().items()]


def holder_of(kind: DutyKind) -> Person | None:
    return Person.objects.filter(duties__kind=kind, is_active=True).first()


def vacant_duties() -> list[DutyKind]:
    return [duty.kind for duty in assignments() if duty.vacant]
