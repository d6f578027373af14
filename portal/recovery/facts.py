"""What a lost history is known to have done, in one form whether Vault or a gateway remembers it. Pure."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

import msgspec

from audit.models import RECONCILED, ChangeRecord
from gateway import contract
from portal.recovery.outcomes import remedy_for
from tenants.models.servers import Clearances
from tenants.terms import LIMITS, Terms

_CREDENTIAL = ("revoked_at", "expires_at")
KEY_PATHS = ("api_key_path", "previous_api_key_path")
CONNECTION = ("urls", "source", *KEY_PATHS)
SERVER_LISTS = ("routes", "extra_fields", "media_hosts")

#: By the type of a record's subject: the fields through which access can be taken away.
_FIELDS = {
    "key": _CREDENTIAL,
    "apitoken": _CREDENTIAL,
    "gatewaycredential": _CREDENTIAL,
    "person": ("is_active", "granted_roles", "provider_roles", "subject"),
    "tenant": ("status", *Terms.__struct_fields__),
    "server": ("retired_at", *CONNECTION, *SERVER_LISTS, "refused_shapes", "audio_accepted", "hidden_engines"),
    "servedmodel": ("cleared_routes", "clearances"),
    "webhook": ("removed_at",),
    "maintainer": ("removed_at", "may_approve"),
    "selfservicepolicy": ("enabled",),
    "sensitivityrule": ("needs_dedicated", "may_share"),
}
#: These rows' ids are reused after a restore, so they are identified by name.
_NAMED = ("tenant", "server", "servedmodel")
_SALT_CHANGES = (
    "rotation.requested",
    "rotation.published",
    "tenant.partners_changed",
    "tenant.salt_withdrawn",
)
_VOIDING = ("request.edited", "request.rejected", "request.withdrawn", "request.signatures_voided")
#: A list of lost changes shows the values that were set on these. Others may be secret, or name another tenant.
_VALUES_LISTED = ("schedule", "duty", "servedmodel", "oneoff", "selfservicepolicy")


class Fact(msgspec.Struct, frozen=True, array_like=True):
    """The values that one object's fields had."""

    kind: str
    name: str
    values: dict[str, Any]


@dataclass
class Known:
    """The latest values that any source has for one thing."""

    values: dict[str, Any] = field(default_factory=dict)
    sources: set[str] = field(default_factory=set)


def merge(testimony: Iterable[tuple[str, Iterable[Fact]]]) -> dict[str, dict[str, Known]]:
    """By kind and name. Later values replace earlier ones, so a suspension that was lifted is not brought back."""
    merged: dict[str, dict[str, Known]] = {}
    for source, facts in testimony:
        for fact in facts:
            known = merged.setdefault(fact.kind, {}).setdefault(fact.name, Known())
            known.values |= fact.values
            known.sources.add(source)
    return merged


def all_of_record(change: ChangeRecord) -> Iterator[Fact]:
    """What the journal keeps of a record. `outcomes` says which actions need what."""
    if fact := of_record(change):
        yield fact
    if change.action in _VOIDING:
        yield Fact("request", change.tenant, {})
    if change.action in ("request.opened", "request.applied", "tenant.approved"):
        yield Fact("latest_request", change.tenant, {"applied": change.action != "request.opened"})
    if change.action == "tenant.model_replaced":
        had, has = set(change.before["models"]), set(change.after["models"])
        # A tenant that already had the successor was given nothing.
        yield from (Fact("move", change.tenant, {old: new}) for old in had - has for new in has - had)
    # Someone who is only named as an owner or a member is entered again with their tenant.
    if remedy_for(change.action) and not (change.action == "person.added" and not change.after):
        listed: dict[str, Any] = {name: getattr(change, name) for name in ("action", "subject", "tenant")}
        listed |= {"kind": change.subject_type, "id": change.subject_id}
        if change.subject_type in _VALUES_LISTED:
            listed["values"] = change.after
        # Only the latest of an action is kept for each subject, and one for all the signatures on a request.
        yield Fact("listed", f"{change.subject_type} {change.subject_id} {remedy_for(change.action)}", listed)


def of_record(change: ChangeRecord) -> Fact | None:
    kind, action = change.subject_type, change.action
    if action in _SALT_CHANGES:
        return Fact("tenant", change.tenant, {"new_salt": True})
    if action == RECONCILED:
        return Fact("restore", change.digest, {name: change.after[name] for name in ("backup_end", "lost_until")})
    if action == "freeze.added":
        return Fact("freeze", change.subject_id, {"name": change.subject, "tenant": change.tenant, **change.after})
    if action == "freeze.lifted":
        return Fact("freeze", change.subject_id, {"lifted": True})
    if action == "statement.withdrawn":
        return Fact("statement", change.subject, {})
    if action == "person.signatures_voided":
        return Fact("signer", change.subject_id, {})
    if action == "tenant.requested":
        return Fact("tenant", change.tenant, {})
    if action == "tenant.suspended":
        return Fact("tenant", change.tenant, {"status": "suspended"})
    if kind == "tenantrequest" and "status" in change.after:
        return Fact("tenant", change.tenant, {"status": change.after["status"]})
    if action == "key.issued" and not change.after.get("probe"):
        return Fact("key", change.subject_id, {"tenant": change.tenant})
    if action in {"member.added", "member.removed"}:
        member = (change.before | change.after).get("member")
        return Fact("member", f"{change.tenant} {member}", {"removed": action == "member.removed"})
    values = {name: change.after[name] for name in _FIELDS.get(kind, ()) if name in change.after}
    if not values or (not change.before and action != "server.registered"):
        return None
    return Fact(kind, change.subject if kind in _NAMED else change.subject_id, values)


def of_config(backup: contract.Config, held: contract.Config, *, ahead_of_vault: bool) -> Iterator[Fact]:
    """How the config that a replica holds differs from the one that the restored database ends with."""
    theirs, ours = _by_slug(held), _by_slug(backup)
    strays = _left_their_group(ours, theirs)
    for slug, old in ours.items():
        new = theirs.get(slug)
        if values := _tenant_values(old, new, slug in strays) if new else {"status": "offboarded"}:
            yield Fact("tenant", slug, values)
        yield from _key_facts(slug, old.keys, new.keys if new else [])
    yield from (Fact("tenant", slug, {"status": "live"}) for slug in theirs if slug not in ours)
    servers = {server.name: server for server in held.servers}
    for server in backup.servers:
        yield from _server_facts(server, servers.pop(server.name, None), ahead_of_vault)
    yield from (Fact("server", name, {}) for name in servers)


def _by_slug(config: contract.Config) -> dict[str, contract.Tenant]:
    """Isolation checks put tenants of their own in the config, which are not in the register."""
    return {tenant.slug: tenant for tenant in config.tenants if not tenant.slug.startswith(contract.PROBE_PREFIX)}


def _tenant_values(old: contract.Tenant, new: contract.Tenant, left_group: bool) -> dict[str, Any]:
    values = {
        name: getattr(new.limits, name) for name in LIMITS if getattr(new.limits, name) != getattr(old.limits, name)
    }
    if new.state == "suspended" != old.state:
        values["status"] = "suspended"
    if new.models != old.models:
        values["models"] = [f"{model}@{server}" for model, server in new.models.items()]
    if new.weight != old.weight:
        values["weight"] = new.weight
    if new.scope != old.scope:
        values["cache_scope"] = new.scope
    if left_group:
        values["group"] = ""
    if new.salt.path != old.salt.path:
        values["new_salt"] = True
    return msgspec.to_builtins(values)


def _left_their_group(ours: dict[str, contract.Tenant], theirs: dict[str, contract.Tenant]) -> set[str]:
    """Config names no groups, but partners name the same salt. Of a group that split, the largest part stays."""
    groups: dict[str | None, dict[str, str | None]] = {}
    for slug, old in ours.items():
        if old.scope == "group" and slug in theirs and theirs[slug].scope == "group":
            groups.setdefault(old.salt.path, {})[slug] = theirs[slug].salt.path
    strays = set()
    for paths in groups.values():
        ((staying, _),) = Counter(paths.values()).most_common(1)
        strays |= {slug for slug, path in paths.items() if path != staying}
    return strays


def _key_facts(slug: str, old: list[contract.Key], new: list[contract.Key]) -> Iterator[Fact]:
    theirs = {key.id: key for key in new}
    for key in old:
        if (same := theirs.pop(key.id, None)) is None:
            yield Fact("key", key.id, {"revoked_at": True})
        elif same.expires_at is not None and same.expires_at != key.expires_at:
            deadline = datetime.fromtimestamp(min(max(same.expires_at, 0), 2**33), UTC)
            yield Fact("key", key.id, {"expires_at": deadline.isoformat()})
    yield from (Fact("key", key.id, {"tenant": slug}) for key in theirs.values() if not key.probe)


def _server_facts(old: contract.Server, new: contract.Server | None, ahead_of_vault: bool) -> Iterator[Fact]:
    if new is None:
        yield Fact("server", old.name, {"retired_at": True})
        return
    values = {name: getattr(new, name) for name in SERVER_LISTS[1:] if getattr(new, name) != getattr(old, name)}
    if new.refused_shapes:
        values["refused_shapes"] = new.refused_shapes
    old_urls, new_urls = _urls(old), _urls(new)
    if not new.endpoints:
        # A replica that knows no endpoints holds only the URLs and routes that were open in full. What it lacks may
        # have been so before. Vault's journal says, as far as it reaches; beyond that it counts as taken away.
        new_urls += [url for url in old_urls if url not in new_urls and not (ahead_of_vault and url in old.urls)]
        old = old if ahead_of_vault else msgspec.structs.replace(old, endpoints=[])
    rekeyed = any(getattr(new, name) != getattr(old, name) for name in KEY_PATHS)
    if not (new.urls and set(new_urls) <= set(old_urls)):
        # Anyone with a gateway token can make up a config, so a new address is never taken from one.
        values |= {"moved": True, "rekeyed": rekeyed}
    elif set(new_urls) != set(old_urls) or rekeyed:
        values["urls"] = [url for url in old_urls if url in new_urls]
        values |= {name: getattr(new, name) or "" for name in KEY_PATHS}
    was_open, is_open = _clearances(old), _clearances(new)
    closed = set()
    for model in old.models:
        before, after = was_open[model.upstream_name], is_open.get(model.upstream_name, {})
        if shut := narrowed_routes(before, after, values.get("urls", old_urls)):
            closed |= shut if new.endpoints else shut & set(model.routes)
            still = [route for route in contract.ALL_ROUTES if route not in shut]
            yield Fact("servedmodel", f"{model.name}@{old.name}", {"cleared_routes": still})
    # A route closed for every model may have been closed by an operator, which a passed check must not undo.
    anywhere = {route for clearances in is_open.values() for routes in clearances.values() for route in routes}
    if ahead_of_vault and (everywhere := closed - anywhere):
        values["routes"] = [route for route in contract.ALL_ROUTES if route not in everywhere]
    if values:
        yield Fact("server", old.name, values)


def narrowed_routes(before: Clearances, after: Clearances, urls: Iterable[str]) -> set[str]:
    """The routes that have closed at one of these URLs, wholly or for a shape."""
    return {
        route
        for url in urls
        for route, closed in before.get(url, {}).items()
        if route not in after.get(url, {}) or after[url][route].items() - closed.items()
    }


def _urls(server: contract.Server) -> list[str]:
    return list(dict.fromkeys([*(endpoint.url for endpoint in server.endpoints), *server.urls]))


def _clearances(server: contract.Server) -> dict[str, Clearances]:
    """By the models' upstream names, which do not change."""
    if not server.endpoints:
        return {m.upstream_name: {url: {route: {} for route in m.routes} for url in server.urls} for m in server.models}
    by_name: dict[str, Clearances] = {}
    for endpoint in server.endpoints:
        for opened in endpoint.routes:
            by_name.setdefault(opened.model, {}).setdefault(endpoint.url, {})[opened.route] = opened.closed_shapes
    return {model.upstream_name: by_name.get(model.name, {}) for model in server.models}
