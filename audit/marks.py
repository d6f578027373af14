"""The newest change record, as the worker last noted it in Vault.

Restoring or rewriting the database does not reach Vault, so a mark that the chain lacks reveals either.
"""

from datetime import datetime
from typing import Any

import msgspec

from audit.models import ChangeRecord
from audit.vault import vault
from gateway.vault import VaultError, VaultMissingError

HEAD = "marks/head"


class Mark(msgspec.Struct, frozen=True):
    number: int
    digest: str
    at: datetime
    #: What the records up to this one did, in the form that reconciling reads.
    journal: str = ""

    def is_in_chain(self) -> bool:
        return ChangeRecord.objects.filter(number=self.number, digest=self.digest).exists()


def read(path: str = HEAD) -> Mark | None:
    """Raises `VaultError` when Vault cannot say."""
    try:
        reply: Any = vault().call(
            lambda client: client.secrets.kv.v2.read_secret_version(
                path, mount_point=vault().access.mount, raise_on_deleted_version=True
            )
        )
        return msgspec.convert(reply["data"]["data"], Mark)
    except VaultMissingError:
        return None
    except msgspec.ValidationError:
        raise VaultError(f"What Vault holds at {path} is not a mark. Roll it back to its previous version.") from None


def write(mark: Mark, path: str = HEAD) -> None:
    content = msgspec.to_builtins(mark)
    vault().call(
        lambda client: client.secrets.kv.v2.create_or_update_secret(path, content, mount_point=vault().access.mount)
    )
