"""Vault with file storage. Every start unseals it and brings its mounts, policies and AppRoles up to date."""

import json
import shutil
from functools import partial
from typing import Any

import hvac
import requests
from hvac.exceptions import VaultError

from gateway.direct import direct_session
from gateway.vault import VaultAccess
from portal.stack import StackError
from portal.stack.binaries import Binaries
from portal.stack.service import Service, http_status
from portal.stack.state import HOST, State, write_private
from rotation import vault_policies


class VaultServer(Service):
    def __init__(self, state: State, binaries: Binaries) -> None:
        super().__init__("vault", state)
        self.port = state.port(self.name)
        self.url = f"http://{HOST}:{self.port}"
        self._program = binaries.find("vault")
        self._config = state.folder(self.name) / "vault.json"
        self._data = self._config.with_name("data")
        self._unfinished = self._config.with_name("initialising")

    def access(self, role: str) -> VaultAccess:
        """How the `web`, `worker` or `gateway` process logs in."""
        return VaultAccess(url=self.url, **self.state.secrets.read()[f"vault.{role}"])

    @property
    def root(self) -> hvac.Client:
        return self._client(self._keys()["root_token"])

    def seal(self) -> None:
        self.root.sys.seal()

    def unseal(self) -> None:
        self._client().sys.submit_unseal_key(self._keys()["unseal_key"])

    def prepare(self) -> None:
        if self._unfinished.exists() and "vault" not in self.state.secrets.read():
            # The first start ended before it could keep the unseal key. Nothing was stored yet, and nothing opens it.
            shutil.rmtree(self._data, ignore_errors=True)
        config = {
            "storage": {"file": {"path": str(self._data)}},
            "listener": {"tcp": {"address": f"{HOST}:{self.port}", "tls_disable": True}},
            "api_addr": self.url,
            "disable_clustering": True,
            "disable_mlock": True,  # Locking memory takes a capability that ordinary users lack.
        }
        write_private(self._config, json.dumps(config))

    def command(self) -> list[str]:
        return [self._program, "server", f"-config={self._config}"]

    def options(self) -> dict[str, Any]:
        options = super().options()
        options["env"]["HOME"] = str(self._config.parent)
        return options

    def answers(self) -> bool:
        return http_status(f"{self.url}/v1/sys/seal-status") == 200

    def settle(self) -> None:
        mounts = vault_policies.Mounts()
        try:
            self._initialise()
            self.unseal()
            vault_policies.apply(self.root, mounts)
            for role in vault_policies.ROLES:
                issue = partial(vault_policies.issue_credentials, self.root, role, mounts)
                self.state.secrets.remember(f"vault.{role}", issue)
        except (VaultError, requests.RequestException) as error:
            raise self.failure(f"could not be unsealed and set up ({type(error).__name__})") from None

    def _initialise(self) -> None:
        client = self._client()
        if client.sys.is_initialized():
            return
        if "vault" in self.state.secrets.read():
            raise StackError(
                f"Vault's data is missing from {self._data}, and every salt with it. "
                "Restore it from a backup, or start afresh with a new --state."
            )
        self._unfinished.touch()
        reply = client.sys.initialize(secret_shares=1, secret_threshold=1)
        self.state.secrets.write("vault", {"unseal_key": reply["keys"][0], "root_token": reply["root_token"]})
        self._unfinished.unlink()

    def _keys(self) -> dict[str, str]:
        keys = self.state.secrets.read().get("vault")
        if keys is None:
            raise StackError(
                f"Vault's unseal key is missing from {self.state.path / 'secrets.json'}. "
                "Restore that file from a backup, or start afresh with a new --state."
            )
        return keys

    def _client(self, token: str = "") -> hvac.Client:
        return hvac.Client(url=self.url, token=token, session=direct_session(), timeout=60)
