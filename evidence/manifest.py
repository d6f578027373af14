"""The signed list of a pack's files. The signature is Ed25519, over the bytes of the manifest as they are stored."""

import hashlib
from datetime import date, datetime

import msgspec

NAME = "manifest.json"
SIGNATURE_NAME = "manifest.sig"
#: The same key signs checkpoints, so the signed bytes say what they are.
KIND = "saltern-evidence-pack"
#: Rises when a file or a column is removed or changes its meaning. New ones may appear without it.
FORMAT = 1

DISCLAIMER = (
    "This pack is a record of what Saltern measured and of what people stated. It is not a certification, "
    "an audit opinion or a guarantee."
)


class File(msgspec.Struct, frozen=True, omit_defaults=True):
    name: str
    size: int
    sha256: str
    rows: int | None = None


class Label(msgspec.Struct, frozen=True):
    """What every format has, so that an older verifier can say that a pack is too new for it."""

    kind: str
    format: int


class Manifest(Label, frozen=True):
    id: str
    portal: str
    tenant: str | None
    since: date
    until: date
    time_zone: str
    taken_at: datetime
    gaps: int
    disclaimer: str
    files: list[File]


def encode(manifest: Manifest) -> bytes:
    return msgspec.json.format(msgspec.json.encode(manifest)) + b"\n"


def fingerprint(raw_key: bytes) -> str:
    """The SHA-256 of a public key's 32 bytes."""
    return hashlib.sha256(raw_key).hexdigest()
