"""Checks that this process's AppRole has the Vault permissions that it needs, and no others."""

import uuid
from collections.abc import Iterator, Sequence

from gateway.vault import Vault, VaultAccess, VaultError, VaultMissingError, VaultRefusedError
from portal.doctor import Finding
from rotation.vault_policies import CHECKPOINT_KEY, ROLES, Mounts, grants, role_name

_EVERYTHING = {"create", "read", "update", "patch", "delete", "list"}


def examine(role: str, access: VaultAccess, salt_paths: Sequence[str]) -> Iterator[Finding]:
    """`salt_paths` are salts in use, since a policy can treat them differently from a made-up path."""
    vault, mounts = Vault(access), Mounts.from_environment()
    remedy = (
        f"Run `saltern vault-policies --apply`, and log this process in with the role {role_name(role)} alone. "
        "Check SALTERN_VAULT_MOUNT and SALTERN_VAULT_NAMESPACE."
    )
    try:
        vault.call(lambda client: None)
        yield Finding("ok", "Vault", f"Logged in at {access.url}.")
        # Also the control: a token or a mount that is refused everything would pass the tests of refusal below.
        if not _is_kv2(vault):
            yield Finding("failed", "Vault mount", f"This role sees no KV version 2 engine at {access.mount}/.", remedy)
            yield Finding("failed", "Salts", "Not judged, because Vault would refuse this role anything.", remedy)
            return
        yield from _permissions(role, vault, mounts, remedy)
        yield _salts(role, vault, salt_paths, remedy)
        if role != "gateway":
            yield _signing_key(vault, mounts, remedy)
    except VaultError as error:
        advice = "Check this process's SALTERN_VAULT_* settings, and that Vault is up and unsealed."
        yield Finding("failed", "Vault", str(error), advice)


def _is_kv2(vault: Vault) -> bool:
    try:
        mount = vault.call(lambda client: client.adapter.get(f"/v1/sys/internal/ui/mounts/{vault.access.mount}"))
    except (VaultRefusedError, VaultMissingError):
        return False
    return (mount["data"]["type"], (mount["data"]["options"] or {}).get("version")) == ("kv", "2")


def _permissions(role: str, vault: Vault, mounts: Mounts, remedy: str) -> Iterator[Finding]:
    """Compared on every path that any role is granted, and on those by which one role could become another."""
    needed = grants(role, mounts)
    patterns = [
        *dict.fromkeys(pattern for other in ROLES for pattern in grants(other, mounts)),
        f"{mounts.secrets}/delete/salts/*",
        f"auth/{mounts.approle}/role/{role_name('gateway')}/secret-id",
        f"auth/{mounts.kubernetes}/role/{role_name('gateway')}",
        f"sys/policies/acl/{role_name(role)}",
    ]
    paths = {pattern: pattern.replace("*", str(uuid.uuid4())) for pattern in patterns}
    try:
        reply = vault.call(lambda client: client.sys.get_capabilities(list(paths.values())))["data"]
    except VaultRefusedError:
        advice = "Leave Vault's default policy on the AppRole: it lets a token query its own capabilities."
        yield Finding("failed", "Vault policy", "Not judged, because Vault does not say what this role may do.", advice)
        return
    faults = []
    for pattern, path in paths.items():
        held = _EVERYTHING if "root" in reply[path] else _EVERYTHING & set(reply[path])
        wanted = set(needed.get(pattern, ()))
        for words, capabilities in (("lacks", wanted - held), ("must not have", held - wanted)):
            if capabilities:
                faults.append(f"{words} {', '.join(sorted(capabilities))} on {pattern}")
    if faults:
        yield Finding("failed", "Vault policy", f"This role {'; '.join(faults)}.", remedy)
    else:
        yield Finding("ok", "Vault policy", f"It has what the {role} process needs and no more, on {len(paths)} paths.")


def _salts(role: str, vault: Vault, paths: Sequence[str], remedy: str) -> Finding:
    """Tries a read. Vault answers 403 where reading is forbidden, and 404 where it is allowed but nothing is there."""
    in_use = {_read(vault, path) for path in paths}
    answers = in_use | {_read(vault, f"salts/{uuid.uuid4()}")}
    tried = f"Tried on {len(paths)} in use and a made-up one."
    if role != "gateway":
        if answers == {"refused"}:
            return Finding("ok", "Salts", f"The {role} process cannot read a salt. {tried}")
        remedy += " Then rotate every salt as an emergency."
        return Finding("failed", "Salts", f"The {role} process CAN read salts, which only a gateway may.", remedy)
    if "refused" in answers:
        return Finding("failed", "Salts", "The gateway is refused salts, so its tenants' caches stay cold.", remedy)
    if "absent" in in_use:
        advice = "Check that this is the portal's Vault and mount. If the salt is lost, rotate it."
        return Finding("failed", "Salts", "A salt that the config names is not in Vault.", advice)
    return Finding("ok", "Salts", f"The gateway can read salts. {tried}")


def _read(vault: Vault, path: str) -> str:
    try:
        vault.call(lambda client: client.adapter.get(f"/v1/{vault.access.mount}/data/{path}"))
    except VaultRefusedError:
        return "refused"
    except VaultMissingError:
        return "absent"
    return "read"


def _signing_key(vault: Vault, mounts: Mounts, remedy: str) -> Finding:
    try:
        key = vault.call(lambda client: client.secrets.transit.read_key(CHECKPOINT_KEY, mounts.transit))["data"]
    except (VaultRefusedError, VaultMissingError):
        return Finding("failed", "Signing key", f"{mounts.transit}/keys/{CHECKPOINT_KEY} cannot be read.", remedy)
    if key["type"] != "ed25519" or key["exportable"]:
        advice = "Name an unused mount in SALTERN_VAULT_TRANSIT_MOUNT, and run `saltern vault-policies --apply`."
        return Finding("failed", "Signing key", "It must be an Ed25519 key that cannot be exported.", advice)
    return Finding("ok", "Signing key", "It is an Ed25519 key that cannot leave Vault.")
