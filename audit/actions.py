"""Every change runs inside `audited_transaction` and calls `record`."""

import copy
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import wraps
from inspect import signature
from typing import Any, Generic, ParamSpec, TypeVar

import msgspec
from django.conf import settings
from django.db import Error, connection, models, transaction
from django.utils import timezone
from django.utils.module_loading import import_string
from psycopg.errors import DeadlockDetected, LockNotAvailable, QueryCanceled

from audit import chain, reconcilers, writers_lock
from audit.actors import Actor, reauthenticate, require
from audit.causes import link_causes
from audit.errors import Unavailable
from audit.job_locks import require_job_lock
from audit.models import ChangeRecord
from audit.request_ids import current_request_id
from web.idempotency import claim_key

P = ParamSpec("P")
T = TypeVar("T")
#: Whether an action pre-empts other writers: always, never, or as a function of its keyword arguments says.
Urgency = bool | Callable[[Mapping[str, Any]], bool]

#: How long an action goes on starting again.
RETRY_SECONDS = 600

_HELD_UP = (DeadlockDetected, LockNotAvailable, QueryCanceled)
_FLOATS_AS_TEXT = msgspec.json.Decoder(float_hook=str)
_holds_lock: ContextVar[bool] = ContextVar("holds_writers_lock", default=False)
_recorded: ContextVar["_Recorded"] = ContextVar("recorded")


@dataclass(frozen=True)
class Entry:
    """The arguments of one `record`."""

    action: str
    subject: models.Model
    before: Mapping[str, Any] | None = None
    after: Mapping[str, Any] | None = None
    reason: str = ""
    tenant: str | None = None
    cause: ChangeRecord | None = None


def audited_transaction(action: Callable[P, T]) -> Callable[P, T]:
    """Run an action as the only writer, all or nothing.

    Rows read before the lock was taken may be stale, so an action reads its subject again. Its keyword argument
    `actor` is read again here. It must make no network call: every other writer is waiting, and an urgent one may have
    it rolled back and run again.
    """
    return _decorate(action)


def urgent_transaction(action: Callable[P, T]) -> Callable[P, T]:
    """An audited transaction that takes access away, and pre-empts other writers. Keep it short: the next one waits."""
    return _decorate(action, urgent=True)


def optimistic_transaction(action: Callable[P, T]) -> Callable[P, T]:
    """An audited transaction that seldom changes anything. It takes the lock only if it turns out to write."""
    return _decorate(action, optimistic=True)


def audited_action(
    rule: Callable[..., bool], *, reload: bool = False, urgent: Urgency = False, optimistic: bool = False
) -> Callable[[Callable[P, T]], Callable[P, T]]:
    """An audited transaction for an `actor` whom `rule` allows. Its page and API route take the rule from here.

    With `reload` the subject, which is the first argument, is read again. A `rule(actor, subject)` implies `reload`.
    """
    takes_subject = len(signature(rule).parameters) > 1

    def decorate(action: Callable[P, T]) -> Callable[P, T]:
        subject_name = next(iter(signature(action).parameters))

        @wraps(action)
        def checked(*args: Any, **kwargs: Any) -> T:
            subject: Any = args[0] if args else kwargs.get(subject_name)
            if reload or takes_subject:
                subject.refresh_from_db()
            require(kwargs["actor"], rule, *([subject] if takes_subject else []))
            return action(*args, **kwargs)

        vars(checked)["subject_rule" if takes_subject else "rule"] = rule
        return _decorate(checked, urgent=urgent, optimistic=optimistic)

    return decorate


def _decorate(action: Callable[P, T], *, urgent: Urgency = False, optimistic: bool = False) -> Callable[P, T]:
    @wraps(action)
    def run(*args: Any, **kwargs: Any) -> T:
        if _holds_lock.get():
            with transaction.atomic():
                return action(*args, **kwargs)
        call = _Call(action, args, kwargs)
        if optimistic:
            with suppress(_WouldWrite):
                return call.without_writing()
        if connection.in_atomic_block:  # The caller's transaction cannot be started again from here.
            with transaction.atomic():
                writers_lock.acquire(urgent=False)
                return call.as_writer()
        return _until_committed(call, urgent=urgent(kwargs) if callable(urgent) else urgent)

    vars(run)["urgent"] = urgent is True  # Only then is its route spared the rate limit.
    return run


@dataclass
class _Recorded:
    """What the present transaction has recorded."""

    subjects: list[models.Model] = field(default_factory=list)
    first_number: int | None = None


class _WouldWrite(Exception):
    pass


class _Call(Generic[T]):
    """An action with its arguments, which can be run more than once."""

    def __init__(self, action: Callable[..., T], args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        self._action = action
        self._args = [_reusable(value) for value in args]
        self._kwargs = {name: _reusable(value) for name, value in kwargs.items()}
        rows = [value for value in (*self._args, *self._kwargs.values()) if isinstance(value, models.Model)]
        rows = [getattr(row, "_wrapped", row) for row in rows]  # A page's `request.user` is a lazy wrapper.
        self._originals = [(row, copy.copy(row)) for row in rows]

    def reset(self) -> None:
        """A rollback leaves the action's edits on the instances, where the next run would take them for saved."""
        for row, original in self._originals:
            vars(row).clear()
            vars(row).update(vars(copy.copy(original)))

    def as_writer(self) -> T:
        require_job_lock()
        reauthenticate(self._kwargs.get("actor"))
        if "actor" in self._kwargs:  # Only an action called with `actor=` claims the idempotency key.
            claim_key()
        with _recording() as recorded:
            result = self._action(*self._args, **self._kwargs)
            announce(*recorded.subjects, since=recorded.first_number)
            return result

    def without_writing(self) -> T:
        """Run with no lock. The action returns, refuses, or is stopped by `_WouldWrite` before its first write."""
        try:
            with transaction.atomic(), connection.execute_wrapper(_refuse_writes), _recording():
                return self._action(*self._args, **self._kwargs)
        except _WouldWrite:
            self.reset()
            raise


def _until_committed(call: _Call[T], *, urgent: bool) -> T:
    deadline, preempt = time.monotonic() + RETRY_SECONDS, False
    while time.monotonic() < deadline:
        connection.ensure_connection()
        session, transaction_id, results = connection.connection, "", []
        try:
            with transaction.atomic():
                transaction_id = writers_lock.acquire(urgent=urgent, preempt=preempt)
                results.append(call.as_writer())
            return results[0]
        except Error as error:
            if session.closed:
                connection.close()
                if results and writers_lock.has_committed(transaction_id):
                    return results[0]
            elif not isinstance(error.__cause__, _HELD_UP):
                raise
        call.reset()
        if urgent and not preempt:
            # A call that will be refused must not undo another's work, or anyone could keep an import from ending.
            with suppress(_WouldWrite):
                return call.without_writing()
            preempt = True
        elif urgent and transaction_id:
            writers_lock.end_frozen_transactions()
    raise Unavailable(f"Other changes held this one up for {RETRY_SECONDS} seconds. Nothing was changed. Try again.")


@contextmanager
def _recording() -> Iterator[_Recorded]:
    token = _holds_lock.set(True)
    _recorded.set(_Recorded())
    try:
        yield _recorded.get()
    finally:
        _holds_lock.reset(token)


def _refuse_writes(execute: Callable[..., Any], sql: str, *rest: Any) -> Any:
    if not sql.lstrip("( \n").startswith(("SELECT", "SAVEPOINT", "RELEASE", "ROLLBACK")):
        raise _WouldWrite
    return execute(sql, *rest)


def _reusable(value: Any) -> Any:
    return list(value) if isinstance(value, Iterator) else value


def announce(*subjects: models.Model, since: int | None = None) -> None:
    """Let `settings.ANNOUNCERS` write notices about these rows and the records from `since` on, in this transaction.

    This is how the apps below `notices` reach it. An action's recorded subjects are announced just before it commits.
    """
    changes = ChangeRecord.objects.filter(number__gte=since) if since else ChangeRecord.objects.none()
    for name in settings.ANNOUNCERS:
        import_string(name)(subjects, changes.order_by("number"))


def record(
    actor: Actor,
    action: str,
    subject: models.Model,
    *,
    before: Mapping[str, Any] | None = None,
    after: Mapping[str, Any] | None = None,
    reason: str = "",
    tenant: str | None = None,
    cause: ChangeRecord | None = None,
) -> ChangeRecord:
    """Append to the chain. The people of `tenant` (by default the subject's `tenant_slug`) can read the record.

    A job's record is shown as a step of `cause`, or else of the record that `settings.CHANGE_STEPS` leads to.
    """
    (change,) = chained(actor, [Entry(action, subject, before, after, reason, tenant, cause)])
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
        if entry.cause and not change.is_by_a_person:
            change.cause = entry.cause.cause or entry.cause.number
        change.text = chain.canonical(change.content())
        change.digest = digest = chain.link(digest, change.text)
        changes.append(change)
    link_causes(changes)
    if entries:
        recorded = _recorded.get()
        recorded.subjects += [entry.subject for entry in entries]
        recorded.first_number = recorded.first_number or head + 1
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
    subject.save(update_fields=None if subject._state.adding else list(after))
    return {"before": before, "after": after}


def _as_json(values: Mapping[str, Any] | None) -> dict[str, Any]:
    """Floats become text, because PostgreSQL reformats some of them and the column would then differ from the hash."""
    return _FLOATS_AS_TEXT.decode(msgspec.json.encode(dict(values or {}), enc_hook=str))
