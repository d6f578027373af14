"""The end of a model's life: deprecating it, retiring it, and taking either back."""

from datetime import date, timedelta

from django.core.exceptions import ValidationError
from django.utils import timezone

from audit.actions import Entry, audited_action, record, update
from audit.actors import Actor
from audit.errors import Conflict
from tenants.actions.reassigning import reassign
from tenants.actions.replacements import cancel_replacement, reload_model
from tenants.models import ServedModel
from tenants.permissions import can_operate
from tenants.queries.replacements import open_replacements
from tenants.rollout.publishing import publish

MAX_NOTICE = timedelta(days=3 * 365)


@audited_action(can_operate)
def deprecate_model(model: ServedModel, *, actor: Actor, retires_on: date, reason: str) -> None:
    """Stop tenants from asking for the model, and tell those that have it when it ends. It keeps serving."""
    reload_model(model)
    _refuse_if_successor(model)
    today = timezone.localdate()
    if not today <= retires_on <= today + MAX_NOTICE:
        raise ValidationError({"retires_on": "Choose a day from today to three years ahead."})
    since = model.deprecated_at or timezone.now()
    if changed := update(model, deprecated_at=since, retires_on=retires_on, deprecation_notice=reason):
        changed["after"] |= {"retires_on": retires_on}
        record(actor, "model.deprecated", model, reason=reason, **changed)


@audited_action(can_operate)
def retire_model(model: ServedModel, *, actor: Actor, reason: str) -> None:
    """Take the model off every allowlist and open request, and out of the gateways' config and the checks."""
    reload_model(model)
    _refuse_if_successor(model)
    if open_replacements().filter(model=model).exists():
        cancel_replacement(model, actor=actor, reason="The model was retired.")
    now = timezone.now()
    changed = update(model, retired_at=now, deprecated_at=model.deprecated_at or now, offered=False)
    change = reassign(model, None, Entry("model.retired", model, reason=reason, **changed), actor=actor)
    publish(change, servers=[model.server])


@audited_action(can_operate, reload=True)
def reinstate_model(model: ServedModel, *, actor: Actor, reason: str) -> None:
    """Let tenants ask for a deprecated, replaced or retired model again. None that has lost it gets it back."""
    if model.server.retired_at:
        raise Conflict(f"{model.server} is retired.")
    if not model.deprecated_at:
        raise Conflict(f"{model} is neither deprecated nor retired.")
    listed = any(model.upstream_name in endpoint.models for endpoint in model.server.endpoints.all())
    unset = dict.fromkeys(("deprecated_at", "retires_on", "replaced_by", "retired_at"))
    changed = update(model, offered=listed, deprecation_notice="", **unset)
    publish(record(actor, "model.reinstated", model, reason=reason, **changed), servers=[model.server])


def _refuse_if_successor(model: ServedModel) -> None:
    if replacement := open_replacements().filter(successor=model).first():
        raise Conflict(f"{model} is to replace {replacement.model}. Cancel that replacement first.")
