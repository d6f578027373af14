"""Tells owners and staff what happens to models."""

from collections.abc import Iterable, Sequence
from datetime import date, timedelta

from django.db import transaction
from django.db.models import Model, QuerySet
from django.utils import timezone

from audit.models import ChangeRecord
from notices.actions import notify, notify_each
from notices.models import Notice
from notices.queries import people_with
from tenants.models import ModelReplacement, Person, Role, ServedModel, Tenant
from tenants.permissions import can_confirm_replacement
from tenants.queries.replacements import tenants_of

#: How many days before a deprecated model's date the owners that still have it are reminded.
REMINDER_DAYS = (1, 7)

_OF_MODELS = ("model.deprecated", "model.retired", "model.reinstated", "model.unlisted", "model.relisted")
_OF_REPLACEMENTS = tuple(
    f"replacement.{step}" for step in ("requested", "confirmed", "voided", "blocked", "cancelled", "completed")
)


def announce(subjects: Sequence[Model], changes: QuerySet[ChangeRecord]) -> None:
    if not any(isinstance(subject, ServedModel | ModelReplacement) for subject in subjects):
        return
    for change in changes.filter(action__in=_OF_MODELS + _OF_REPLACEMENTS):
        key = f"model:{change.digest}"
        if change.action in _OF_MODELS:
            _model_changed(change, key, ServedModel.objects.get(pk=change.subject_id))
        else:
            _replacement_changed(change, key, ModelReplacement.objects.get(pk=change.subject_id))


def _model_changed(change: ChangeRecord, key: str, model: ServedModel) -> None:
    tenants, reason = tenants_of(model), f"Reason: {change.reason}"
    match change.action:
        case "model.deprecated":
            subject = f"{model.name} is deprecated, and ends on {change.after['retires_on']}"
            body = f"It serves as before until an operator retires it. {change.reason}"
        case "model.retired":
            subject, body = f"{model.name} is retired", f"Requests for it are refused from now on. {reason}"
            tenants = _reassigned_by(change)
        case "model.reinstated":
            subject, body = f"{model.name} is no longer deprecated", reason
        case "model.unlisted":
            subject = f"{model.name} is no longer listed by its server"
            body = f"Requests for it are refused until {model.server} lists it again, or an operator replaces it."
        case _:
            subject, body = f"{model.name} is listed again", "It serves on the routes that have passed their checks."
    _notify_owners_and_staff(change.action, key, subject, body, model, tenants, people_with(Role.OPERATOR))


def _replacement_changed(change: ChangeRecord, key: str, replacement: ModelReplacement) -> None:
    model, successor = replacement.model, replacement.successor
    topic, tenants, staff = (
        f"model.{change.action.replace('.', '_')}",
        Tenant.objects.none(),
        people_with(Role.OPERATOR),
    )
    kept = f"Keys and the name {model.name} keep working, and the cache starts cold."
    details = " ".join([kept, *change.after.get("warnings", ()), f"Reason: {replacement.reason}"])
    match change.action:
        case "replacement.requested" | "replacement.voided":
            topic, subject = "approval.replacement", f"The {replacement} waits for a security owner"
            body = f"{replacement.requested_by} asked for it. {details}"
            staff = [person for person in people_with(Role.SECURITY) if can_confirm_replacement(person, replacement)]
        case "replacement.confirmed":
            subject, body = f"{model} will be replaced by {successor}", f"Traffic moves once that is cleared. {details}"
            tenants = tenants_of(model)
        case "replacement.blocked":
            subject, body = f"The {replacement} is blocked", f"No tenant has moved. {change.reason}"
        case "replacement.cancelled":
            subject, body = f"The {replacement} is cancelled", f"No tenant has moved. Reason: {change.reason}"
            tenants = tenants_of(model) if replacement.confirmed_at else tenants
        case _:
            subject, body, tenants = f"{model} has been replaced by {successor}", details, _reassigned_by(change)
            model = successor
    _notify_owners_and_staff(topic, key, subject, body, model, tenants, staff)


@transaction.atomic
def remind() -> None:
    """Only the latest reminder is sent, and none for a span that the model's tenants were never given."""
    today = timezone.localdate()
    ending = ServedModel.objects.filter(retired_at=None, replaced_by=None, server__retired_at=None)
    for model in ending.filter(retires_on__range=(today, today + timedelta(days=max(REMINDER_DAYS)))):
        last_day: date = model.retires_on or today
        days = next(days for days in REMINDER_DAYS if (last_day - today).days <= days)
        key = f"model-ending:{model.pk}:{last_day}:{days}"
        if (last_day - timezone.localdate(model.deprecated_at)).days > days and not Notice.objects.filter(key=key):
            subject, body = f"{model.name} ends on {last_day}", model.deprecation_notice
            _notify_owners_and_staff(
                "model.ending", key, subject, body, model, tenants_of(model), people_with(Role.OPERATOR)
            )


def _reassigned_by(change: ChangeRecord) -> QuerySet[Tenant]:
    parts = ChangeRecord.objects.filter(at=change.at, number__gt=change.number)
    return Tenant.objects.filter(slug__in=parts.values("tenant"))


def _notify_owners_and_staff(
    topic: str,
    key: str,
    subject: str,
    body: str,
    model: ServedModel,
    tenants: QuerySet[Tenant],
    staff: Iterable[Person],
) -> None:
    """Each tenant gets a notice, and each owner one mail. `remind` looks for the staff's by its plain `key`."""
    url, drafts = model.get_absolute_url(), []
    owners = Person.objects.filter(pk__in=tenants.values("owner")).only("is_active", "is_automation").in_bulk()
    for pk, name, owner in tenants.values_list("pk", "name", "owner"):
        text = f"{body}\n\nThis concerns {name}, and any other tenant of yours that has the model."
        notice = Notice(topic=topic, key=f"{key}:{pk}", subject=subject, body=text, url=url, tenant_id=pk)
        drafts.append((notice, [owners.pop(owner)] if owner in owners else []))
    notify_each(drafts)
    count = f"\n\nTenants told: {len(drafts):,}." if drafts else ""
    notify(topic, key=key, subject=subject, body=body + count, url=url, people=staff)
