"""What each process may do in Vault, and the mounts and AppRoles that carry it. Needs neither Django nor a database.

Only the gateway can read a salt. The worker has `create` without `update` or `read` on the data, so it can neither
replace a salt nor read it back; the metadata tells it whether a write landed. No process can read a delivered key.
"""

import re
import shlex
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self

import hvac
from hvac.exceptions import Forbidden, InvalidPath

from gateway.environment import SettingError, setting

ROLES = ("web", "worker", "gateway")
CHECKPOINT_KEY = "checkpoints"
TOKEN_TTL = "1h"  # noqa: S105 - a duration


class MountError(Exception):
    """Something else is mounted where Saltern's engine or login should be, or nothing is."""


@dataclass(frozen=True)
class Mounts:
    secrets: str = "saltern"
    transit: str = "saltern-transit"
    approle: str = "approle"
    kubernetes: str = "kubernetes"

    @classmethod
    def from_environment(cls) -> Self:
        return cls(
            secrets=_mount("VAULT_MOUNT", cls.secrets),
            transit=_mount("VAULT_TRANSIT_MOUNT", cls.transit),
            approle=_mount("VAULT_APPROLE_MOUNT", cls.approle),
            kubernetes=_mount("VAULT_KUBERNETES_MOUNT", cls.kubernetes),
        )


@dataclass(frozen=True)
class Release:
    """An installation of the Helm chart. It has a service account for each role."""

    namespace: str
    name: str

    def binding(self, role: str) -> dict[str, str]:
        """The fields of the role that lets that account, and no other, log in."""
        return {
            "bound_service_account_namespaces": self.namespace,
            "bound_service_account_names": f"{self.name}-{role}",
            "audience": "vault",
            "token_policies": role_name(role),
            "token_ttl": TOKEN_TTL,
            "token_max_ttl": TOKEN_TTL,
        }


def _mount(name: str, default: str) -> str:
    """It is written into policies and a script, where a quote or a wildcard would change their meaning."""
    if not re.fullmatch(r"\w[\w-]*(/[\w-]+)*", path := setting(name, default), re.ASCII):
        raise SettingError(f"SALTERN_{name} must be a path of letters, digits, - and _, such as {default}.")
    return path


def role_name(role: str) -> str:
    """The name of both the policy and the role that logs in with it."""
    return f"saltern-{role}"


def grants(role: str, mounts: Mounts) -> dict[str, list[str]]:
    kv, transit = mounts.secrets, mounts.transit
    return {
        "web": {
            f"{kv}/data/servers/*": ["create"],
            f"{kv}/metadata/servers/*": ["read"],
            f"{kv}/data/webhooks/*": ["create"],
            f"{kv}/metadata/webhooks/*": ["read"],
            f"{kv}/data/marks/*": ["read"],
            f"{transit}/keys/{CHECKPOINT_KEY}": ["read"],
        },
        "worker": {
            f"{kv}/data/salts/*": ["create"],
            f"{kv}/metadata/salts/*": ["read", "list"],
            f"{kv}/destroy/salts/*": ["update"],
            f"{kv}/data/servers/*": ["read"],
            f"{kv}/metadata/servers/*": ["read", "list"],
            f"{kv}/destroy/servers/*": ["update"],
            f"{kv}/data/webhooks/*": ["read"],
            f"{kv}/metadata/webhooks/*": ["read"],
            f"{kv}/destroy/webhooks/*": ["update"],
            f"{kv}/data/keys/*": ["create", "update"],
            f"{kv}/metadata/keys/*": ["read"],
            f"{kv}/data/marks/*": ["create", "update", "read"],
            f"{transit}/keys/{CHECKPOINT_KEY}": ["read"],
            f"{transit}/sign/{CHECKPOINT_KEY}": ["update"],
        },
        "gateway": {
            f"{kv}/data/salts/*": ["read"],
            f"{kv}/data/servers/*": ["read"],
        },
    }[role]


def policy(role: str, mounts: Mounts) -> str:
    """The role's policy in HCL, as `vault policy write` takes it."""
    rules = []
    for path, capabilities in grants(role, mounts).items():
        quoted = ", ".join(f'"{capability}"' for capability in capabilities)
        rules.append(f'path "{path}" {{\n  capabilities = [{quoted}]\n}}\n')
    return "".join(rules)


def script(mounts: Mounts, namespace: str = "", release: Release | None = None) -> str:
    """What `apply` does, as commands for an administrator to read and run."""
    lines = ["#!/bin/sh", "# Saltern's mounts, policies and roles. It is safe to run again.", "set -eu"]
    if namespace:
        lines.append(f"export VAULT_NAMESPACE={shlex.quote(namespace)}")
    for path, engine in (mounts.secrets, "-version=2 kv"), (mounts.transit, "transit"):
        lines.append(f"vault secrets list | grep -q '^{path}/ ' || vault secrets enable -path={path} {engine}")
    lines.append(f"vault write {mounts.transit}/keys/{CHECKPOINT_KEY} type=ed25519")
    lines += [f"\nvault policy write {role_name(role)} - <<'POLICY'\n{policy(role, mounts)}POLICY" for role in ROLES]
    return "\n".join([*lines, "", *(_account_commands(mounts, release) if release else _approle_commands(mounts)), ""])


def _account_commands(mounts: Mounts, release: Release) -> list[str]:
    lines = []
    for role in ROLES:
        fields = [f"{name}={value}" for name, value in release.binding(role).items()]
        lines.append(shlex.join(["vault", "write", f"auth/{mounts.kubernetes}/role/{role_name(role)}", *fields]))
    return lines


def _approle_commands(mounts: Mounts) -> list[str]:
    lines = [
        f"if ! vault auth list | grep -q '^{mounts.approle}/ '; then",
        f"  vault auth enable -path={mounts.approle} approle",
        "  # Or old secret ids can lock a role out. Tune an existing mount too, if only Saltern uses it.",
        f"  vault auth tune -user-lockout-disable=true {mounts.approle}/",
        "fi",
    ]
    for role in ROLES:
        name = role_name(role)
        path = f"auth/{mounts.approle}/role/{name}"
        lines += [
            f"vault write {path} token_policies={name} token_ttl={TOKEN_TTL} token_max_ttl={TOKEN_TTL}",
            f"# Its login: vault read {path}/role-id; vault write -f {path}/secret-id",
        ]
    return lines


def apply(admin: hvac.Client, mounts: Mounts, release: Release | None = None) -> None:
    """Create what is missing, update the policies and unlock the roles. Repeating it changes no secret and no key."""
    engines = admin.sys.list_mounted_secrets_engines()["data"]
    present = engines.get(f"{mounts.secrets}/")
    if present and (present["type"], (present["options"] or {}).get("version")) != ("kv", "2"):
        raise MountError(f"{mounts.secrets}/ is not a KV version 2 engine. Name another in SALTERN_VAULT_MOUNT.")
    if release and admin.sys.list_auth_methods()["data"].get(f"{mounts.kubernetes}/", {}).get("type") != "kubernetes":
        raise MountError(
            f"Vault has no Kubernetes auth method at {mounts.kubernetes}/. "
            "Enable and configure it, or name another in SALTERN_VAULT_KUBERNETES_MOUNT."
        )
    if not present:
        admin.sys.enable_secrets_engine("kv", path=mounts.secrets, options={"version": "2"})
    if f"{mounts.transit}/" not in engines:
        admin.sys.enable_secrets_engine("transit", path=mounts.transit)
    admin.secrets.transit.create_key(CHECKPOINT_KEY, key_type="ed25519", mount_point=mounts.transit)
    for role in ROLES:
        admin.sys.create_or_update_policy(role_name(role), policy(role, mounts))
        if release:
            admin.adapter.post(f"/v1/auth/{mounts.kubernetes}/role/{role_name(role)}", json=release.binding(role))
    if not release:
        _apply_approles(admin, mounts)


def _apply_approles(admin: hvac.Client, mounts: Mounts) -> None:
    if f"{mounts.approle}/" not in admin.sys.list_auth_methods()["data"]:
        admin.sys.enable_auth_method("approle", path=mounts.approle)
    for name in map(role_name, ROLES):
        admin.auth.approle.create_or_update_approle(
            name, token_policies=[name], token_ttl=TOKEN_TTL, token_max_ttl=TOKEN_TTL, mount_point=mounts.approle
        )
    # A token may lack these rights, and Vault had no lockout before 1.13. `can_lock_out` tells what came of it.
    with suppress(Forbidden, InvalidPath):
        _disable_lockout(admin, mounts)
    with suppress(Forbidden, InvalidPath):
        _unlock_roles(admin, mounts)


def can_lock_out(admin: hvac.Client, mounts: Mounts) -> bool:
    """Whether failed logins by one holder of a role can lock out the others."""
    return not _auth_mount(admin, mounts)["config"].get("user_lockout_config", {}).get("user_lockout_disable")


def _disable_lockout(admin: hvac.Client, mounts: Mounts) -> None:
    """A secret id is too long to guess, so a lockout only lets a stale process shut out the ones with a good login.

    The setting covers the whole mount, so one that has other roles or a lockout setting of its own is left as it is.
    """
    roles = admin.auth.approle.list_roles(mount_point=mounts.approle)["data"]["keys"]
    if set(roles) == set(map(role_name, ROLES)) and "user_lockout_config" not in _auth_mount(admin, mounts)["config"]:
        tuning = {"user_lockout_config": {"lockout_disable": True}}
        admin.adapter.post(f"/v1/sys/auth/{mounts.approle}/tune", json=tuning)


def _unlock_roles(admin: hvac.Client, mounts: Mounts) -> None:
    accessor = _auth_mount(admin, mounts)["accessor"]
    for role in ROLES:
        admin.adapter.post(f"/v1/sys/locked-users/{accessor}/unlock/{_role_id(admin, role, mounts)}")


def _auth_mount(admin: hvac.Client, mounts: Mounts) -> dict[str, Any]:
    return admin.sys.list_auth_methods()["data"][f"{mounts.approle}/"]


def _role_id(admin: hvac.Client, role: str, mounts: Mounts) -> str:
    return admin.auth.approle.read_role_id(role_name(role), mount_point=mounts.approle)["data"]["role_id"]


def issue_credentials(admin: hvac.Client, role: str, mounts: Mounts) -> dict[str, str]:
    """The role's `role_id` and a new `secret_id`."""
    approle, name = admin.auth.approle, role_name(role)
    return {
        "role_id": _role_id(admin, role, mounts),
        "secret_id": approle.generate_secret_id(name, mount_point=mounts.approle)["data"]["secret_id"],
    }


def is_current(admin: hvac.Client, role: str, secret_id: str, mounts: Mounts) -> bool:
    """Whether Vault still knows this `secret_id`. It answers an unknown one with 204 or 404, by version."""
    try:
        return isinstance(admin.auth.approle.read_secret_id(role_name(role), secret_id, mounts.approle), dict)
    except InvalidPath:
        return False
