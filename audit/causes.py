"""Which earlier change a job's record is a step of. It is for finding one's way: it is not hashed, and no evidence."""

from collections.abc import Sequence

from django.conf import settings
from django.db.models.functions import Coalesce

from audit.models import BY_PEOPLE, ChangeRecord


def link_causes(changes: Sequence[ChangeRecord]) -> None:
    """Set `cause` on one actor's unsaved records, in a number of queries that does not grow with theirs.

    A cause is never a step itself, so all that followed from one change is one query away.
    """
    if not changes or changes[0].is_by_a_person:
        return
    first, unlinked = changes[0], [change for change in changes if change.cause is None]
    # What Saltern does while it serves a person's request follows from what that person did.
    in_request = ChangeRecord.objects.filter(BY_PEOPLE, request_id=first.request_id).values_list("number", flat=True)
    if first.request_id and (number := in_request.first()):
        for change in unlinked:
            change.cause = number
        return
    for rule in settings.CHANGE_STEPS:
        actions = rule.actions.split() if rule.actor in ("", first.actor) else []
        if steps := [change for change in unlinked if change.action in actions and getattr(change, rule.same)]:
            _follow(steps, rule.causes.split(), rule.same)
    if first.action in settings.CHANGE_LEADS:
        for change in changes[1:]:
            change.cause = first.cause or first.number


def _follow(steps: list[ChangeRecord], causes: list[str], same: str) -> None:
    """A shared salt's rotation has a record for each tenant, so each step prefers the cause of its own tenant."""
    earlier = ChangeRecord.objects.filter(action__in=causes, **{f"{same}__in": {getattr(step, same) for step in steps}})
    columns = list(dict.fromkeys([same, "tenant"]))
    latest = earlier.order_by(*columns, "-number").distinct(*columns)
    rows = list(latest.values_list(same, "tenant", Coalesce("cause", "number")))
    of_own_tenant = {(key, tenant): root for key, tenant, root in rows}
    of_any_tenant = {key: root for key, _, root in rows}
    for step in steps:
        key = getattr(step, same)
        step.cause = of_own_tenant.get((key, step.tenant)) or of_any_tenant.get(key)
