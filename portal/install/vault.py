"""Initialises the installation's Vault, gives each process its AppRole, and unseals it after a restart."""

import time
from collections.abc import Callable
from pathlib import Path

import hvac
import requests
from hvac.exceptions import VaultError

from gateway.direct import direct_session
from gateway.vault import VaultAccess
from portal.install import InstallError
from portal.install.keyring import Keyring
from rotation import vault_policies

WAIT_SECONDS = 120
WATCH_SECONDS = 1
FAULTS = (VaultError, requests.RequestException)


def client_for(access: VaultAccess, token: str = "") -> hvac.Client:
    """The token is never left to hvac, which would take one from the environment or the home folder."""
    return hvac.Client(
        access.url, token=token, namespace=access.namespace or None, session=direct_session(access.ca_file), timeout=60
    )


def set_up(keyring: Keyring, access: VaultAccess, mounts: vault_policies.Mounts) -> None:
    keys = _keys(keyring, client_for(access))
    root = client_for(access, keys["root_token"])
    root.sys.submit_unseal_key(keys["unseal_key"])
    keyring.give("unsealer", unseal_key=keys["unseal_key"])
    vault_policies.apply(root, mounts)
    for role in vault_policies.ROLES:
        credentials = keyring.kept.read().get(f"vault.{role}")
        if not (credentials and vault_policies.is_current(root, role, credentials["secret_id"], mounts)):
            keyring.kept.write(f"vault.{role}", credentials := vault_policies.issue_credentials(root, role, mounts))
        keyring.give(role, **credentials)


def keep_unsealed(access: VaultAccess, key: str, *, ready_file: Path | None, say: Callable[[str], None]) -> None:
    client, last = client_for(access), ""
    while True:
        try:
            if client.sys.is_sealed():
                client.sys.submit_unseal_key(key)
                say("Vault was sealed, and is now unsealed.")
            last = ""
            if ready_file:
                ready_file.touch()
        except FAULTS as error:
            if (fault := type(error).__name__) != last:
                say(f"Vault cannot be unsealed yet ({fault}).")
            last = fault
        time.sleep(WATCH_SECONDS)


def _keys(keyring: Keyring, client: hvac.Client) -> dict[str, str]:
    keys, initialised = keyring.kept.read().get("vault"), _is_initialised(client)
    if keys and not initialised:
        raise InstallError("Vault's data is missing, and every salt with it. Restore the vault volume from a backup.")
    if initialised and not keys:
        raise InstallError(
            "Vault is initialised, but its unseal key is not among this installation's keys. Restore the keys from a "
            "backup. If the very first start was interrupted, start afresh with `docker compose down --volumes`."
        )
    if not keys:
        reply = client.sys.initialize(secret_shares=1, secret_threshold=1)
        keyring.kept.write("vault", keys := {"unseal_key": reply["keys"][0], "root_token": reply["root_token"]})
    return keys


def _is_initialised(client: hvac.Client) -> bool:
    """Vault counts as healthy only once it is unsealed, so nothing else can wait for it to start."""
    deadline = time.monotonic() + WAIT_SECONDS
    while True:
        try:
            return client.sys.is_initialized()
        except requests.ConnectionError as error:
            if isinstance(error, requests.exceptions.SSLError) or time.monotonic() > deadline:
                raise
            time.sleep(0.2)
