"""Replacing a model for all its tenants: an operator asks, a security owner confirms, and the worker moves them."""

from django.core.exceptions import ValidationError
from django.utils import timezone

from audit.actions import Entry, audited_action, audited_transaction, record, update
from audit.actors import Actor, only_saltern, require
from audit.errors import Conflict
from tenants import permissions
from tenants.actions.reassigning import reassign
from tenants.actions.servers import change_model
from tenants.actions.voiding import void_confirmations
from tenants.models import ModelReplacement, Person, ServedModel
from tenants.models.servers import PRICES
from tenants.queries import moves, replacements
from tenants.rollout.queries import newest_version

State = ModelReplacement.State

#: As a tenant's verification note, it has the tenant checked again. A pass takes it away.
MOVED = "It has moved to another model, and is being checked there."


@audited_action(permissions.can_operate)
def request_replacement(
    model: ServedModel, *, actor: Actor, successor: ServedModel, reason: str, copy_prices: bool = False
) -> ModelReplacement:
    """No tenant moves until it is confirmed and the successor is cleared."""
    reload_model(model)
    successor.refresh_from_db()
    if other := replacements.involving(model).first():
        raise Conflict(f"The {other} is still open. Wait for it, or cancel it.")
    if model.replaced_by:
        raise Conflict(f"{model} has already been replaced by {model.replaced_by}.")
    if not replacements.successors_for(model).filter(pk=successor.pk).exists():
        state = "being replaced" if successor.is_available else successor.state
        problem = "A model cannot replace itself." if successor == model else f"{successor} is {state}."
        raise ValidationError({"successor": f"{problem} Choose another."})
    if moves.is_unlike(model, successor):
        raise ValidationError({"successor": f"{successor} serves none of the routes of {model}. Choose another."})
    if found := replacements.conflicts(model, successor):
        raise ValidationError({"successor": [f"These tenants cannot move to {successor}:", *found]})
    if copy_prices and not any(getattr(successor, name) for name in PRICES):
        change_model(successor, actor=actor, reason=reason, **{name: getattr(model, name) for name in PRICES})
    replacement = ModelReplacement.objects.create(
        model=model, successor=successor, reason=reason, requested_by=actor.actor_name
    )
    if isinstance(actor, Person):
        replacement.authors.add(actor.pk, *actor.people_behind())
    record(actor, "replacement.requested", replacement, after=_shown(replacement), reason=reason)
    return replacement


@audited_action(permissions.can_secure)
def confirm_replacement(model: ServedModel, *, actor: Person, reason: str, replacement: int | None = None) -> None:
    """`replacement` is the id of the one that the signer was shown."""
    found = _open(model, replacement)
    require(actor, permissions.can_confirm_replacement, found)
    if found.state == State.CONFIRMED:
        raise Conflict(f"{found.confirmed_by} has already confirmed the {found}.")
    if conflicts := replacements.conflicts(found.model, found.successor):
        raise Conflict(f"The replacement cannot be confirmed as it stands. {' '.join(conflicts)}")
    update(found, state=State.CONFIRMED, confirmed_by=actor, confirmed_at=timezone.now(), conflicts="")
    record(actor, "replacement.confirmed", found, after=_shown(found), reason=reason)


@audited_action(permissions.can_administer)
def cancel_replacement(model: ServedModel, *, actor: Actor, reason: str, replacement: int | None = None) -> None:
    found = _open(model, replacement)
    update(found, state=State.CANCELLED, closed_at=timezone.now())
    record(actor, "replacement.cancelled", found, reason=reason)


@audited_action(only_saltern, optimistic=True)
def review_replacement(replacement: ModelReplacement, *, actor: Actor) -> bool:
    """Whether the tenants can move now. A confirmation that has lapsed is voided, and conflicts are noted."""
    void_confirmations(replacements.lapsed_confirmations(), actor=actor)
    replacement.refresh_from_db()
    if replacement.state != State.CONFIRMED or replacements.obstacle(replacement):
        return False
    conflicts = " ".join(replacements.conflicts(replacement.model, replacement.successor))
    if update(replacement, conflicts=conflicts) and conflicts:
        record(actor, "replacement.blocked", replacement, reason=conflicts)
    return not conflicts


@audited_transaction
def complete_replacement(replacement: ModelReplacement, *, actor: Actor) -> None:
    """Move every tenant, if they can all move now.

    The old model stays in the config until it is retired, so a request that a gateway has already accepted finds it.
    """
    if review_replacement(replacement, actor=actor):
        _move_tenants(replacement, actor=actor)


@audited_action(only_saltern, reload=True)
def repeat_replacement(model: ServedModel, *, actor: Actor, successor: ServedModel, reason: str) -> None:
    """Move the tenants again, after a restore has lost a replacement that was confirmed and completed."""
    found = replacements.open_replacements().filter(model=model, successor=successor).first()
    for other in replacements.involving(model).exclude(successor=successor):
        cancel_replacement(other.model, actor=actor, reason=reason)
    made = {"model": model, "successor": successor, "reason": reason, "requested_by": actor.actor_name}
    _move_tenants(found or ModelReplacement.objects.create(**made), actor=actor)


def _move_tenants(replacement: ModelReplacement, *, actor: Actor) -> None:
    model, successor, now = replacement.model, replacement.successor, timezone.now()
    moving = replacements.tenants_of(model)
    count = moving.count()
    moving.filter(cleared_at__isnull=False, verification_note="").update(verification_note=MOVED)
    after = _shown(replacement) | {"requested_by": replacement.requested_by, "confirmed_by": replacement.confirmed_by}
    cause = Entry("replacement.completed", replacement, after=after, reason=replacement.reason)
    reassign(model, successor, cause, actor=actor)
    update(model, replaced_by=successor, deprecated_at=model.deprecated_at or now)
    version = newest_version().number
    update(replacement, state=State.COMPLETED, closed_at=now, tenants_moved=count, config_version=version)


def reload_model(model: ServedModel) -> None:
    model.refresh_from_db()
    if model.state == "retired":
        raise Conflict(f"{model} is retired.")


def _open(model: ServedModel, shown: int | None) -> ModelReplacement:
    found = replacements.open_replacements().filter(model=model).first()
    if found is None:
        raise Conflict(f"No replacement of {model} is open.")
    if shown not in (None, found.pk):
        raise Conflict(f"The replacement that you saw was cancelled, and the {found} is another. Nothing was saved.")
    return found


def _shown(replacement: ModelReplacement) -> dict[str, object]:
    model, successor = replacement.model, replacement.successor
    tenants = replacements.tenants_of(model).count()
    return {"successor": successor, "tenants": tenants, "warnings": moves.differences(model, successor)}
