"""Every change runs inside `audited_transaction` and calls `record`."""

from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from functools import wraps
from typing import Any, ParamSpec, TypeVar

import msgspec
from django.conf import settings
from django.db import connection, models, transaction
from django.utils import timezone
from django.utils.module_loading import import_string

from audit import chain, reconcilers
from audit.actors import Actor, reauthenticate
from audit.models import ChangeRecord
from audit.request_ids import current_request_id
from web.idempotency import claim_key

P = ParamSpec("P")
T = TypeVar("T")

#: Above 32 bits, so it cannot collide with the keys of `try_advisory_lock`.
WRITERS_LOCK = 0x53_41_4C_54_45_52_4E

_FLOATS_AS_TEXT = msgspec.json.Decoder(float_hook=str)
_holds_lock: ContextVar[bool] = ContextVar("holds_writers_lock", default=False)
_subjects: ContextVar[list[models.Model]] = ContextVar("recorded_subjects")


@dataclass(frozen=True)
class Entry:
    """The arguments of one `record`."""

    action: str
    subject: models.Model
    before: Mapping[str, Any] | None = None
    after: Mapping[str, Any] | None = None
    reason: str = ""
    tenant: str | None = None


def audited_transaction(action: Callable[P, T]) -> Callable[P, T]:
    """Run an action as the only writer, all or nothing.

    Rows read before the lock was taken may be stale, so an action reads its subject again. Its keyword argument
    `actor` is read again here. It must make no network call: every other writer is waiting.
    """

    @wraps(action)
    def run(*args: P.args, **kwargs: P.kwargs) -> T:
        with transaction.atomic():
            if _holds_lock.get():
                return action(*args, **kwargs)
            with connection.cursor() as cursor:
                # A holder that freezes or is cut off would otherwise block every writer, revocations included.
                cursor.execute(
                    "SELECT set_config('idle_in_transaction_session_timeout', %s, true), pg_advisory_xact_lock(%s)",
                    [f"{settings.WRITER_IDLE_SECONDS}s", WRITERS_LOCK],
                )
            reauthenticate(kwargs.get("actor"))
            claim_key()
            token = _holds_lock.set(True)
            _subjects.set([])
            try:
                result = action(*args, **kwargs)
                announce(*_subjects.get())
                return result
            finally:
                _holds_lock.reset(token)

    return run


def announce(*subjects: models.Model) -> None:
    """Let `settings.ANNOUNCERS` write notices about these rows, in the caller's transaction.

    This is how the apps below `notices` reach it. An action's recorded subjects are announced just before it commits.
    """
    for name in settings.ANNOUNCERS:
        import_string(name)(subjects)


def record(
    actor: Actor,
    action: str,
    subject: models.Model,
    *,
    before: Mapping[str, Any] | None = None,
    after: Mapping[str, Any] | None = None,
    reason: str = "",
    tenant: str | None = None,
) -> ChangeRecord:
    """Append to the chain. The people of `tenant` (by default the subject's `tenant_slug`) can read the record."""
    (change,) = chained(actor, [Entry(action, subject, before, after, reason, tenant)])
    change.save(force_insert=True)
    return change


def chained(actor: Actor, entries: Sequence[Entry]) -> list[ChangeRecord]:
    """The records that follow the chain's head, all with one timestamp. Save them before recording anything else."""
    if not _holds_lock.get():
        raise RuntimeError("Changes must be recorded in an @audited_transaction, or the chain could fork.")
    head, digest = ChangeRecord.objects.values_list("number", "digest").first() or (0, chain.ORIGIN)
    now, changes = timezone.now(), []
    for number, entry in enumerate(entries, head + 1):
        subject = entry.subject
        change = ChangeRecord(
            number=number,
            at=now,
            actor=actor.actor_name,
            action=entry.action,
            subject_type=subject._meta.model_name or "",
            subject_id=str(subject.pk),
            subject=str(subject),
            tenant=getattr(subject, "tenant_slug", "") if entry.tenant is None else entry.tenant,
            before=_as_json(entry.before),
            after=_as_json(entry.after),
            reason=entry.reason,
            request_id=current_request_id.get(),
        )
        change.text = chain.canonical(change.content())
        change.digest = digest = chain.link(digest, change.text)
        changes.append(change)
    if entries:
        _subjects.get().extend(entry.subject for entry in entries)
        reconcilers.wake_on_commit(ChangeRecord, *{entry.subject._meta.model for entry in entries})
    return changes


def update(subject: models.Model, **values: Any) -> dict[str, Any]:
    """Validate and save the values that differ. Gives `before` and `after` for `record`, or nothing if none did."""
    after = {name: value for name, value in values.items() if getattr(subject, name) != value}
    before = {name: getattr(subject, name) for name in after}
    if not after:
        return {}
    for name, value in after.items():
        setattr(subject, name, value)
    subject.clean_fields(exclude=[field.name for field in subject._meta.fields if field.name not in after])
    subject.save(update_fields=list(after))
    return {"before": before, "after": after}


def _as_json(values: Mapping[str, Any] | None) -> dict[str, Any]:
    """Floats become text, because PostgreSQL reformats some of them and the column would then differ from the hash."""
    return _FLOATS_AS_TEXT.decode(msgspec.json.encode(dict(values or {}), enc_hook=str))
