"""Rebuilds config from its entries. It takes no lock: writers commit in the order of their numbers, so later ones
cannot alter what a version selects."""

from collections import defaultdict
from collections.abc import Collection, Iterable

import msgspec
from django.conf import settings
from django.db.models import Q, QuerySet
from msgspec.structs import replace

from gateway import contract
from tenants.rollout import archive
from tenants.rollout.models import ConfigEntry

_TENANT = msgspec.json.Decoder(contract.Tenant)
_KEY = msgspec.json.Decoder(contract.Key)
_COLUMNS = ("kind", "name", "tenant", "body")

Row = tuple[str, str, str, str]


def whole(version: contract.Version) -> contract.Config:
    rows = list(_in_force(version).exclude(body="").values_list(*_COLUMNS))
    archived = archive.entries(after=version.number, up_to=version.number)
    # A set, because a row may be archived between the two queries.
    return _config(version, None, {*rows, *(_row(entry) for entry in archived if entry.body)})


def changes(version: contract.Version, since: contract.Version, *, by_key: bool) -> contract.Config:
    """With `by_key`, a tenant that the reader holds comes without the keys that have not changed."""
    rows = {*_in_force(version).filter(since__gt=since.number).values_list(*_COLUMNS)}
    archived = list(archive.entries(after=version.number, up_to=version.number))
    rows.update(_row(entry) for entry in archived if entry.since > since.number)
    slugs = {slug or name for kind, name, slug, _ in rows if kind != "server"}
    partial = _with_separate_keys(since, slugs) & _with_separate_keys(version, slugs) if by_key else set()
    if entire := slugs - partial:
        of_these = Q(kind="tenant", name__in=entire) | Q(kind="key", tenant__in=entire)
        rows.update(_in_force(version).filter(of_these).exclude(body="").values_list(*_COLUMNS))
        rows.update(_row(e) for e in archived if e.body and e.kind != "server" and (e.tenant or e.name) in entire)
    return _config(version, since, rows, partial)


def _row(entry: ConfigEntry) -> Row:
    return entry.kind, entry.name, entry.tenant, entry.body


def _in_force(version: contract.Version) -> QuerySet[ConfigEntry]:
    return ConfigEntry.objects.filter(Q(until=None) | Q(until__gt=version.number), since__lte=version.number)


def _with_separate_keys(version: contract.Version, slugs: Collection[str]) -> set[str]:
    """Probe tenants, and entries that an earlier release wrote, have their keys inside."""
    tenants = _in_force(version).filter(kind="tenant", name__in=slugs).exclude(body="")
    return {slug for slug, body in tenants.values_list("name", "body") if not _TENANT.decode(body).keys}


def _config(
    version: contract.Version, since: contract.Version | None, rows: Iterable[Row], partial: Collection[str] = ()
) -> contract.Config:
    config = contract.Config(version=version, since=since, lifetime=settings.CONFIG_LIFETIME_SECONDS)
    keys: dict[str, contract.KeyChanges] = defaultdict(contract.KeyChanges)
    for kind, name, slug, body in sorted(rows):  # Keys sort before their tenants.
        if kind == "key" and body:
            keys[slug].keys.append(_KEY.decode(body))
        elif kind == "key":
            keys[slug].removed.append(name)
        elif not body:
            (config.removed_tenants if kind == "tenant" else config.removed_servers).append(name)
        elif kind == "server":
            config.servers.append(msgspec.json.decode(body, type=contract.Server))
        else:
            tenant = _TENANT.decode(body)
            config.tenants.append(tenant if name in partial else replace(tenant, keys=tenant.keys + keys[name].keys))
    config.key_changes.update((slug, keys[slug]) for slug in sorted(partial))
    return config
