"""Signed statements of the chain's head. Each is one line, which the public key alone verifies."""

import re
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from django.conf import settings
from django.core.exceptions import ValidationError
from django.db import transaction
from django.utils import timezone

from audit import marks, signing
from audit.actions import announce
from audit.chain import Anchor
from audit.models import ChangeRecord, Checkpoint

#: The signature covers everything before the space that precedes it.
_LINE = re.compile(
    r"saltern-checkpoint-1\s+([1-9][0-9]{0,17})\s+([0-9a-f]{64})\s+([0-9T:-]{19}Z)\s+([A-Za-z0-9+/]{86}==)"
)


class SignedCheckpoint(NamedTuple):
    number: str
    digest: str
    at: str
    signature: str

    def is_signed_by(self, keys: list[signing.PublicKey]) -> bool:
        return any(key.signed(_signed_part(self.number, self.digest, self.at).encode(), self.signature) for key in keys)

    def anchor(self, source: str) -> Anchor:
        return Anchor(int(self.number), self.digest, f"{source} of {self.at}")


def find(text: str) -> SignedCheckpoint | None:
    """The first checkpoint in a text, which may be a whole mail whose lines were wrapped."""
    found = _LINE.search(text)
    return SignedCheckpoint(*found.groups()) if found else None


def submitted_anchor(text: str, keys: list[signing.PublicKey]) -> Anchor:
    if (statement := find(text)) is None:
        raise ValidationError({"checkpoint": "Paste the whole line that starts with saltern-checkpoint-1."})
    if not statement.is_signed_by(keys):
        raise ValidationError({"checkpoint": "This installation's key did not sign that line, or it was altered."})
    return statement.anchor("your checkpoint")


def sign_if_due() -> None:
    """Sign the head if it has moved and the last checkpoint is old enough. Raises `VaultError`."""
    head, last, now = ChangeRecord.objects.first(), Checkpoint.objects.first(), timezone.now()
    pause = timedelta(seconds=settings.CHECKPOINT_SECONDS)
    if head is None or (last and (last.digest == head.digest or now - pause < last.at <= now)):
        return
    mark = marks.read()
    # A signature under a restored or rewritten chain would vouch for it before anyone has looked.
    if mark is None or mark.is_in_chain():
        signed_part = _signed_part(str(head.number), head.digest, _stamp(now))
        line = f"{signed_part} {signing.sign(signed_part.encode()).value}"
        with transaction.atomic():
            announce(Checkpoint.objects.create(number=head.number, digest=head.digest, at=now, line=line))


def _signed_part(number: str, digest: str, at: str) -> str:
    return f"saltern-checkpoint-1 {number} {digest} {at}"


def _stamp(moment: datetime) -> str:
    return moment.astimezone(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
