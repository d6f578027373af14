"""Verifies the chain against the signed checkpoints and the mark in Vault."""

from dataclasses import asdict, dataclass, replace
from datetime import datetime, timedelta

from django.conf import settings
from django.db import transaction
from django.utils import timezone

from audit import checkpoints, marks, signing
from audit.actions import announce
from audit.chain import NO_RECORDS, Anchor, Verdict, verify_chain
from audit.errors import Unavailable
from audit.models import ChainCheck, ChangeRecord, Checkpoint
from gateway.vault import VaultError

#: Showing the chain's state reads no more records than this. The worker reads them all when more have piled up.
MAX_UNREAD = 2000


@dataclass(frozen=True)
class State:
    verdict: Verdict
    read_in_full_at: datetime | None


def verify() -> Verdict:
    """Read every record, and keep the outcome for the Changes page."""
    # Anchors are read first: one made during the walk would name a record that the walk does not see.
    anchors, warning = _anchors(with_checkpoints=True)
    verdict = replace(verify_chain(anchors), warning=warning)
    with transaction.atomic():
        announce(ChainCheck.objects.update_or_create(pk=1, defaults={**asdict(verdict), "at": timezone.now()})[0])
    return verdict


def verify_against(checkpoint: str) -> Verdict:
    """Verify with a checkpoint that was kept elsewhere, which holds even if the database and the mark both lie."""
    try:
        theirs = checkpoints.submitted_anchor(checkpoint, signing.public_keys())
    except VaultError as error:
        raise Unavailable(f"The public key could not be read. {error}") from None
    anchors, warning = _anchors(with_checkpoints=True)
    return replace(verify_chain([*anchors, theirs]), warning=warning)


def verify_if_due() -> None:
    last, now = ChainCheck.objects.first(), timezone.now()
    recent = last is not None and now - timedelta(seconds=settings.CHAIN_CHECK_SECONDS) < last.at <= now
    if not (last and recent) or (last.first_bad is None and _has_much_unread(last.records)):
        verify()


def state() -> State:
    """The last full check, carried forward over the records written since."""
    last = ChainCheck.objects.first()
    known = Verdict(last.records, last.head, last.first_bad, last.problem) if last else NO_RECORDS
    at = last.at if last else None
    if not known.ok:
        return State(known, at)
    if _has_much_unread(known.records):
        return State(replace(known, warning="Later records have not been checked yet."), at)
    anchors, warning = _anchors(with_checkpoints=False)
    ends = [Anchor(known.records, known.head, "the last full check")] if known.records else []
    if not all(_is_in_chain(anchor) for anchor in anchors + ends if anchor.number <= known.records):
        return State(verify(), timezone.now())
    return State(replace(verify_chain(anchors, after=known), warning=warning), at)


def _has_much_unread(records: int) -> bool:
    return ChangeRecord.objects.filter(number__gt=records + MAX_UNREAD).exists()


def _is_in_chain(anchor: Anchor) -> bool:
    return ChangeRecord.objects.filter(number=anchor.number, digest=anchor.digest).exists()


def _anchors(*, with_checkpoints: bool) -> tuple[list[Anchor], str]:
    lines = Checkpoint.objects.values_list("line", flat=True) if with_checkpoints else []
    statements = [checkpoints.find(line) for line in lines]
    try:
        mark, keys = marks.read(), signing.public_keys() if statements else []
    except VaultError as error:
        stored = [statement.anchor("the checkpoint") for statement in statements if statement]
        return stored, f"A cut-off or rewritten chain could not be ruled out. {error}"
    signed = [found.anchor("the signed checkpoint") for found in statements if found and found.is_signed_by(keys)]
    warning = ""
    if forged := len(statements) - len(signed):
        warning = f"Stored checkpoints that the key in Vault did not sign were left out: {forged}."
    if mark is None:
        return (
            signed,
            f"Vault has no mark yet, so a cut-off chain would not show. Is the worker running? {warning}".strip(),
        )
    return [*signed, Anchor(mark.number, mark.digest, "the mark in Vault")], warning
