from datetime import datetime, timedelta

from django.core.exceptions import ValidationError
from django.utils import timezone

from audit.actions import audited_action, record, update
from audit.actors import Actor
from audit.errors import Conflict
from evidence.models import PER_SERVER, WORDINGS, Kind, Statement
from evidence.permissions import can_state
from tenants.models import Person, Server
from tenants.permissions import can_administer

USUAL_TERM = timedelta(days=180)
LONGEST_TERM = timedelta(days=366)
NOTE_LENGTH = 2000


@audited_action(can_state)
def sign_statement(
    *, actor: Person, kind: str, note: str, server: Server | None = None, expires_at: datetime | None = None
) -> Statement:
    """Sign a statement that holds until `expires_at`. It renews the server's current one of this kind, if any."""
    now = timezone.now()
    expires_at = expires_at or now + USUAL_TERM
    _check_place(Kind(kind), server)
    if not now < expires_at <= now + LONGEST_TERM:
        raise ValidationError({"expires_at": f"A statement must expire within the next {LONGEST_TERM.days} days."})
    if not note.strip():
        raise ValidationError({"note": "Say what you rely on, so that an auditor can follow it up."})
    earlier = Statement.objects.filter(kind=kind, server=server, ending="").first()
    if earlier:
        update(earlier, ending=Statement.Ending.RENEWED, ended_at=now, ended_by=actor.actor_name)
    terms = {"wording": WORDINGS[kind], "vllm_version": server.version if server else "", "expires_at": expires_at}
    statement = Statement.objects.create(kind=kind, server=server, note=note, signer=actor, signed_at=now, **terms)
    action, before = ("statement.renewed", {"expires_at": earlier.expires_at}) if earlier else ("statement.signed", {})
    record(actor, action, statement, before=before, after=terms, reason=note)
    return statement


@audited_action(can_administer, reload=True)
def withdraw_statement(statement: Statement, *, actor: Actor, reason: str) -> None:
    """It counts as missing from now on. The one that it renewed does not come back."""
    if statement.ending:
        raise Conflict(f"That statement has already been {statement.ending}.")
    ending = {"ending": Statement.Ending.WITHDRAWN, "ended_at": timezone.now()}
    update(statement, **ending, ended_by=actor.actor_name, end_reason=reason)
    record(actor, "statement.withdrawn", statement, after=ending, reason=reason)


def _check_place(kind: Kind, server: Server | None) -> None:
    if kind in PER_SERVER and server is None:
        raise ValidationError({"server": f"“{kind.label}” is stated for each server. Name one."})
    if kind not in PER_SERVER and server:
        raise ValidationError({"server": f"“{kind.label}” is stated for the whole installation. Name no server."})
    if server:
        server.refresh_from_db()
        if server.retired_at:
            raise Conflict(f"{server} is retired.")
