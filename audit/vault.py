"""This process's session with Vault. The web process and the worker log in with different roles."""

from functools import cache

from django.conf import settings

from gateway.vault import Vault, VaultAccess


def vault() -> Vault:
    return _session(settings.VAULT)


@cache
def _session(access: VaultAccess) -> Vault:
    return Vault(access)
