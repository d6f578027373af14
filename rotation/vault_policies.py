"""What each process may do in Vault, and the mounts and AppRoles that carry it. Needs neither Django nor a database.

Only the gateway can read a salt. The worker has `create` without `update` or `read` on the data, so it can neither
replace a salt nor read it back; the metadata tells it whether a write landed.
"""

from dataclasses import dataclass

import hvac

ROLES = ("web", "worker", "gateway")
CHECKPOINT_KEY = "checkpoints"
TOKEN_TTL = "1h"  # noqa: S105 - a duration


@dataclass(frozen=True)
class Mounts:
    secrets: str = "saltern"
    transit: str = "saltern-transit"
    approle: str = "approle"


def role_name(role: str) -> str:
    """The name of both the policy and the AppRole."""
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


def apply(admin: hvac.Client, mounts: Mounts) -> None:
    """Create what is missing and bring the policies up to date. Repeating it changes no secret and no key."""
    engines = admin.sys.list_mounted_secrets_engines()["data"]
    if f"{mounts.secrets}/" not in engines:
        admin.sys.enable_secrets_engine("kv", path=mounts.secrets, options={"version": "2"})
    if f"{mounts.transit}/" not in engines:
        admin.sys.enable_secrets_engine("transit", path=mounts.transit)
    if f"{mounts.approle}/" not in admin.sys.list_auth_methods()["data"]:
        admin.sys.enable_auth_method("approle", path=mounts.approle)
    admin.secrets.transit.create_key(CHECKPOINT_KEY, key_type="ed25519", mount_point=mounts.transit)
    for role in ROLES:
        name = role_name(role)
        admin.sys.create_or_update_policy(name, policy(role, mounts))
        admin.auth.approle.create_or_update_approle(
            name, token_policies=[name], token_ttl=TOKEN_TTL, token_max_ttl=TOKEN_TTL, mount_point=mounts.approle
        )


def issue_credentials(admin: hvac.Client, role: str, mounts: Mounts) -> dict[str, str]:
    """The role's `role_id` and a new `secret_id`."""
    approle, name = admin.auth.approle, role_name(role)
    return {
        "role_id": approle.read_role_id(name, mount_point=mounts.approle)["data"]["role_id"],
        "secret_id": approle.generate_secret_id(name, mount_point=mounts.approle)["data"]["secret_id"],
    }
