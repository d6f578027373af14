"""Ed25519 signatures from Vault's transit engine. Only the worker may sign, and the private key never leaves Vault."""

import base64
from dataclasses import dataclass

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat
from django.conf import settings

from audit.vault import vault

KEY = "checkpoints"


@dataclass(frozen=True)
class Signature:
    #: The 64 bytes in base64.
    value: str
    key_version: int


@dataclass(frozen=True)
class PublicKey:
    version: int
    #: The 32 bytes in base64.
    value: str

    @property
    def pem(self) -> str:
        return self._key().public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo).decode()

    def signed(self, message: bytes, signature: str) -> bool:
        try:
            self._key().verify(base64.b64decode(signature, validate=True), message)
        except (InvalidSignature, ValueError):
            return False
        return True

    def _key(self) -> Ed25519PublicKey:
        return Ed25519PublicKey.from_public_bytes(base64.b64decode(self.value))


def sign(message: bytes) -> Signature:
    """One key signs everything, so a message must say what kind of thing it is. Raises `VaultError`."""
    encoded = base64.b64encode(message).decode()
    reply = vault().call(
        lambda client: client.secrets.transit.sign_data(KEY, encoded, mount_point=settings.TRANSIT_MOUNT)
    )
    _, version, value = reply["data"]["signature"].split(":")
    return Signature(value, int(version.removeprefix("v")))


def public_keys() -> list[PublicKey]:
    """Newest first. There is more than one once the key has been rotated in Vault. Raises `VaultError`."""
    reply = vault().call(lambda client: client.secrets.transit.read_key(KEY, mount_point=settings.TRANSIT_MOUNT))
    keys = [PublicKey(int(version), key["public_key"]) for version, key in reply["data"]["keys"].items()]
    return sorted(keys, key=lambda key: -key.version)
