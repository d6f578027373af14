"""A session with Vault's KV v2 store, by AppRole or service account. The role's policy decides what it may do."""

import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self, TypeVar

import hvac
import requests
from hvac import exceptions

from gateway.direct import direct_session
from gateway.environment import number, setting

T = TypeVar("T")

#: Seconds between logins with a secret id that Vault rejects. Vault locks a role at the fifth failure, and forgets
#: failures after 15 minutes without one, so one process alone never locks out the others.
REJECTED_PAUSES = (10, 100, 1000)
#: Seconds between logins while the role is locked, which do not prolong the lock, or a service account is refused.
LOCKED_PAUSE = 10

_REJECTED = "Vault refused the AppRole login. Check SALTERN_VAULT_ROLE_ID and SALTERN_VAULT_SECRET_ID."
_LOCKED = (
    "Vault refused the AppRole login (403). Either failed logins have locked the role out, by default for 15 minutes, "
    "or SALTERN_VAULT_APPROLE_MOUNT or _NAMESPACE is wrong. To end a lockout, stop the processes that hold an old "
    "secret id and run `saltern vault-policies --apply`."
)
_ACCOUNT_REFUSED = (
    "Vault refused the service account's login. Check SALTERN_VAULT_KUBERNETES_ROLE and _MOUNT, that the role is bound "
    "to this account and its token's audience, and that Vault can reach Kubernetes."
)


class VaultError(Exception):
    """Vault did not do what was asked. The message gives the cause and is safe to show: it never holds a secret."""


class VaultRefusedError(VaultError):
    """The role's policy forbids the call, even with a fresh token."""


class VaultMissingError(VaultError):
    """Nothing is at the path. Vault answers the same for a wrong mount."""


@dataclass(frozen=True)
class VaultAccess:
    url: str
    role_id: str
    secret_id: str = field(repr=False)
    mount: str = "saltern"
    approle_mount: str = "approle"
    namespace: str = ""
    ca_file: str = ""
    timeout: int = 5
    #: Read again for each login, so that a replaced secret id needs no restart.
    secret_id_file: str = ""
    #: With a role, the login is the service account's token in `jwt_file`, and not an AppRole.
    kubernetes_role: str = ""
    kubernetes_mount: str = "kubernetes"
    jwt_file: str = "/var/run/secrets/kubernetes.io/serviceaccount/token"

    @classmethod
    def from_environment(cls) -> Self:
        return cls(
            url=setting("VAULT_URL", ""),
            role_id=setting("VAULT_ROLE_ID", ""),
            secret_id=setting("VAULT_SECRET_ID", ""),
            mount=setting("VAULT_MOUNT", cls.mount),
            approle_mount=setting("VAULT_APPROLE_MOUNT", cls.approle_mount),
            namespace=setting("VAULT_NAMESPACE", ""),
            ca_file=setting("VAULT_CA", ""),
            timeout=number("VAULT_TIMEOUT", cls.timeout),
            secret_id_file=os.environ.get("SALTERN_VAULT_SECRET_ID_FILE", ""),
            kubernetes_role=setting("VAULT_KUBERNETES_ROLE", ""),
            kubernetes_mount=setting("VAULT_KUBERNETES_MOUNT", cls.kubernetes_mount),
            jwt_file=os.environ.get("SALTERN_VAULT_JWT_FILE") or cls.jwt_file,
        )


class Vault:
    """Safe to share between threads. hvac neither renews nor retries, so this logs in again when it must."""

    def __init__(self, access: VaultAccess) -> None:
        self.access = access
        # An empty token stops hvac from picking up VAULT_TOKEN or ~/.vault-token, which may be an administrator's.
        self._client = hvac.Client(
            url=access.url,
            token="",
            namespace=access.namespace or None,
            session=direct_session(access.ca_file),
            timeout=access.timeout,
        )
        self._login_lock = threading.Lock()
        self._secret_id = access.secret_id
        self._login_due = self._token_expires = self._paused_until = 0.0
        self._rejections = 0
        self._refusal = ""

    def read(self, path: str, name: str) -> str:
        """One field of the secret as first written. Paths are create-only, so a later version is tampering."""
        reply = self.call(
            lambda client: client.secrets.kv.v2.read_secret_version(
                path, version=1, mount_point=self.access.mount, raise_on_deleted_version=True
            )
        )
        value = reply["data"]["data"].get(name)
        if not isinstance(value, str) or not value:
            raise VaultError(f"The secret at {path} has no field {name!r}.")
        return value

    def create(self, path: str, secret: dict[str, str]) -> None:
        """Write to a path that holds nothing. Repeating a write that landed is harmless and keeps the first value."""
        try:
            self.call(
                lambda client: client.secrets.kv.v2.create_or_update_secret(
                    path, secret, cas=0, mount_point=self.access.mount
                )
            )
        except VaultRefusedError:
            # A create-only policy answers 403 to a second write, so only the metadata can tell the two apart.
            if not self.holds(path):
                raise

    def metadata(self, path: str) -> dict[str, Any] | None:
        try:
            reply = self.call(lambda client: client.secrets.kv.v2.read_secret_metadata(path, self.access.mount))
        except VaultMissingError:
            return None
        return reply["data"]

    def holds(self, path: str) -> bool:
        """Whether the secret as first written can still be read by those allowed to."""
        first = (self.metadata(path) or {}).get("versions", {}).get("1")
        return first is not None and not first["destroyed"] and not first["deletion_time"]

    def destroy(self, path: str) -> None:
        """Destroy every version, then look again: Vault answers 204 whether or not it destroyed anything."""
        if versions := self._undestroyed(path):
            self.call(lambda client: client.secrets.kv.v2.destroy_secret_versions(path, versions, self.access.mount))
            if self._undestroyed(path):
                raise VaultError(f"Vault still holds {path} after destroying it.")

    def names(self, folder: str) -> list[str]:
        try:
            reply = self.call(lambda client: client.secrets.kv.v2.list_secrets(folder, self.access.mount))
        except VaultMissingError:
            return []
        return reply["data"]["keys"]

    def call(self, operation: Callable[[hvac.Client], T]) -> T:
        """Run an hvac call with a valid token. Vault's own words are dropped, as they can quote the request."""
        role_hint = "Check the policy of this process's role."
        try:
            self._log_in(force=False)
            try:
                return operation(self._client)
            except exceptions.Forbidden:
                self._log_in(force=True)
                return operation(self._client)
        except exceptions.Forbidden:
            raise VaultRefusedError(f"Vault refused the call (403). {role_hint}") from None
        except exceptions.InvalidPath as error:
            if "no handler for route" in str(error):
                # Taken for a missing secret, this would make every salt on a moved mount count as destroyed.
                raise VaultError(f"Vault has no secrets engine at the mount {self.access.mount!r}.") from None
            raise VaultMissingError(f"Vault has nothing at that path under the mount {self.access.mount!r}.") from None
        except exceptions.VaultDown:
            raise VaultError("Vault is sealed or has no active node. Unseal it.") from None
        except exceptions.VaultError as error:
            raise VaultError(f"Vault answered with an error ({type(error).__name__}). See its log.") from None
        except requests.Timeout:
            raise VaultError(f"Vault did not answer within {self.access.timeout} seconds.") from None
        except requests.exceptions.SSLError:
            raise VaultError("Vault's certificate is not trusted. Set SALTERN_VAULT_CA.") from None
        except requests.RequestException:
            raise VaultError(f"Vault cannot be reached at {self.access.url or 'SALTERN_VAULT_URL (unset)'}.") from None
        except OSError:
            # The one error that requests does not wrap in its own.
            raise VaultError("Vault's certificate authority cannot be read. Check SALTERN_VAULT_CA.") from None

    def _undestroyed(self, path: str) -> list[int]:
        versions = (self.metadata(path) or {}).get("versions", {})
        return [int(version) for version, state in versions.items() if not state["destroyed"]]

    def _log_in(self, *, force: bool) -> None:
        """A refused login is an error only once the last token is of no use."""
        with self._login_lock:
            if not force and time.monotonic() < self._login_due:
                return
            self._reload_secret_id()
            if time.monotonic() >= self._paused_until:
                (self._log_in_by_service_account if self.access.kubernetes_role else self._log_in_by_approle)()
            if self._refusal and (force or time.monotonic() >= self._token_expires):
                raise VaultError(self._refusal)

    def _reload_secret_id(self) -> None:
        if self.access.secret_id_file:
            with suppress(OSError, UnicodeError):  # It may be in the middle of being replaced.
                latest = Path(self.access.secret_id_file).read_text(encoding="utf-8-sig").strip()
                if latest and latest != self._secret_id:
                    self._secret_id, self._rejections, self._paused_until = latest, 0, 0.0

    def _log_in_by_service_account(self) -> None:
        """The file is read each time, because the kubelet replaces the token every few minutes."""
        access = self.access
        try:
            jwt = Path(access.jwt_file).read_text(encoding="ascii").strip()
        except (OSError, UnicodeError):
            self._refusal = f"There is no service account's token in {access.jwt_file}. Check SALTERN_VAULT_JWT_FILE."
            return
        try:
            reply = self._client.auth.kubernetes.login(access.kubernetes_role, jwt, mount_point=access.kubernetes_mount)
        except (exceptions.InvalidRequest, exceptions.Forbidden, exceptions.InternalServerError):
            self._refusal, self._paused_until = _ACCOUNT_REFUSED, time.monotonic() + LOCKED_PAUSE
        else:
            self._keep_login(reply)

    def _log_in_by_approle(self) -> None:
        try:
            reply = self._client.auth.approle.login(
                self.access.role_id, self._secret_id, mount_point=self.access.approle_mount
            )
        except exceptions.InvalidRequest:
            pause = REJECTED_PAUSES[min(self._rejections, len(REJECTED_PAUSES) - 1)]
            self._refusal, self._paused_until = _REJECTED, time.monotonic() + pause
            self._rejections += 1
        except exceptions.Forbidden:
            self._refusal, self._paused_until = _LOCKED, time.monotonic() + LOCKED_PAUSE
        else:
            self._keep_login(reply)

    def _keep_login(self, reply: dict[str, Any]) -> None:
        now, lifetime = time.monotonic(), reply["auth"]["lease_duration"]
        self._refusal, self._rejections = "", 0
        # The second half of an hour's token outlasts a lockout.
        self._login_due, self._token_expires = now + lifetime / 2, now + lifetime
