from tenants.models import Duty, DutyKind, Person


def holders() -> dict[DutyKind, Person | None]:
    """Each duty with whoever was last named for it, who may since have left."""
    named = {duty.kind: duty.holder for duty in Duty.objects.select_related("holder")}
    return {kind: named.get(kind) for kind in DutyKind}


def holder_of(kind: DutyKind) -> Person | None:
    return Person.objects.filter(duties__kind=kind, is_active=True).first()


def vacant_duties() -> list[DutyKind]:
    return [kind for kind, holder in holders().items() if holder is None or not holder.is_active]
