"""A signature on an open request ends with its signer's right to give it, and does not come back with that right.

Callers hold the transaction.
"""

from django.db.models import QuerySet
from django.utils import timezone

from audit.actions import record, update
from audit.actors import Actor
from tenants.models import ModelReplacement, Person, Signature
from tenants.queries import approvals, replacements

MAX_TENANTS_NAMED = 20


def void_lapsed_signatures(person: Person, *, actor: Actor, reason: str) -> None:
    """Call this after taking anything away from a person."""
    _void(approvals.lapsed_signatures().filter(person=person), person, actor=actor, reason=reason)
    void_confirmations(replacements.lapsed_confirmations().filter(confirmed_by=person), actor=actor)
    if not person.is_active:
        # Without its owner a transfer needs fewer signatures, and must not take effect unless someone signs it so.
        theirs = approvals.transfers().filter(tenant__owner=person)
        confirmations = approvals.standing_signatures().filter(request__in=theirs, capacity=Signature.Capacity.SECURITY)
        for signature in confirmations.select_related("request__tenant"):
            confirmations.filter(pk=signature.pk).update(voided_at=timezone.now())
            why = "The present owner was deactivated, so the transfer must be confirmed again."
            record(actor, "request.signatures_voided", signature.request, reason=why)


def void_all_signatures(person: Person, *, actor: Actor, reason: str) -> None:
    _void(approvals.standing_signatures().filter(person=person), person, actor=actor, reason=reason)
    void_confirmations(replacements.open_replacements().filter(confirmed_by=person), actor=actor)


def void_confirmations(confirmed: QuerySet[ModelReplacement], *, actor: Actor) -> None:
    for replacement in confirmed:
        changed = update(replacement, state=ModelReplacement.State.REQUESTED, confirmed_by=None, confirmed_at=None)
        why = "It must be confirmed again: its signer lost access, or the database was restored."
        record(actor, "replacement.voided", replacement, reason=why, **changed)


def _void(signatures: QuerySet[Signature], person: Person, *, actor: Actor, reason: str) -> None:
    """One record for them all: a deactivation must be quick even for someone who has just signed a whole import."""
    if slugs := list(signatures.values_list("request__tenant__slug", flat=True)[:MAX_TENANTS_NAMED]):
        count = signatures.update(voided_at=timezone.now())
        record(actor, "person.signatures_voided", person, after={"signatures": count, "tenants": slugs}, reason=reason)
