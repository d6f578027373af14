"""A month's charges by cost centre and tenant."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import cached_property
from typing import Any, Literal
from uuid import UUID

from django.conf import settings
from django.contrib.postgres.aggregates import ArrayAgg
from django.db.models import F, OuterRef, QuerySet, Subquery
from django.http import StreamingHttpResponse

from audit.actors import can_see_all, require
from audit.models import ChangeRecord
from tenants.models import Isolation, Key, Person, Server, Tenant
from usage import month_end, queries
from usage.models import AMOUNTS, CENT, MonthTotal, UsageLine, to_the_cent
from usage.months import Month
from web.spreadsheets import csv_download

Kind = Literal["usage", "shared_server", "dedicated_server", "unallocated"]


@dataclass(frozen=True, slots=True)
class ChargebackLine:
    """Only a `usage` line has counts, so that a column of them can be summed."""

    kind: Kind
    tenant: str
    name: str
    funder: str
    server: str
    amount: Decimal
    token_share: float | None = None
    requests: int | None = None
    estimated_requests: int | None = None
    prompt_tokens: int | None = None
    cached_tokens: int | None = None
    completion_tokens: int | None = None
    #: Before rounding to the cent.
    cost: Decimal | None = None
    #: In a statement by key. A key that the register lacks has no name, and a cost that no key caused has neither.
    key: UUID | None = None
    key_name: str = ""


@dataclass(frozen=True)
class FixedCost:
    """A server's, in cents by the tenant's slug. A page works out thousands of shares, and makes lines of a few."""

    kind: Kind
    server: str
    cents: dict[str, int]
    tokens: dict[str, int]

    def lines(self, payers: Mapping[str, tuple[str, str]], slugs: Iterable[str]) -> Iterator[ChargebackLine]:
        whole = sum(self.tokens.values())
        for slug in slugs:
            name, funder = payers.get(slug, (slug, ""))
            share = self.tokens[slug] / whole if whole else None
            yield ChargebackLine(self.kind, slug, name, funder, self.server, self.cents[slug] * CENT, share)


@dataclass(frozen=True)
class ChargebackStatement:
    month: Month
    fixed_costs: bool
    lines: list[ChargebackLine]
    by_key: bool = False

    @cached_property
    def by_funder(self) -> dict[str, Decimal]:
        totals: dict[str, Decimal] = defaultdict(Decimal)
        for line in self.lines:
            totals[line.funder] += line.amount
        return dict(totals)

    @property
    def total(self) -> Decimal:
        return sum(self.by_funder.values(), Decimal(0))

    @property
    def metered(self) -> Decimal:
        return sum((line.amount for line in self.lines if line.kind == "usage"), Decimal(0))

    @property
    def fixed(self) -> Decimal:
        return self.total - self.metered


def statement_for(
    viewer: Person, month: Month, *, fixed_costs: bool = False, by_key: bool = False
) -> ChargebackStatement:
    """An owner gets their own tenants' usage. A share of a server would tell them how much the others use."""
    totals = queries.totals_in(month)
    if fixed_costs:
        require(viewer, can_see_all)
    if not viewer.sees_all:
        totals = totals.filter(tenant__in=viewer.tenant_slugs)
    # From one query either way, so that a batch which arrives meanwhile cannot set keys and tenants apart.
    of_keys = _used_by_key(totals) if by_key else {}
    used: list[Any] = _summed(of_keys) if by_key else list(totals.values("tenant", "server").annotate(**queries.SUMS))
    payers = month_end.payers(Tenant.objects.filter(slug__in=totals.values("tenant")), month)
    lines = []
    for row in used:
        name, funder = payers.get(row["tenant"], (row["tenant"], ""))
        lines.append(ChargebackLine("usage", name=name, funder=funder, amount=to_the_cent(row["cost"]), **row))
    if fixed_costs:
        payers |= _holders(month)
        tokens: dict[str, dict[str, int]] = defaultdict(dict)
        for row in used:
            if count := row["prompt_tokens"] + row["completion_tokens"]:
                tokens[row["server"]][row["tenant"]] = count
        lines += [line for cost in _fixed_costs(month, tokens) for line in cost.lines(payers, cost.cents)]
    lines.sort(key=_order)
    if by_key:
        lines = [part for line in lines for part in _parts(line, of_keys.get((line.tenant, line.server), []))]
    return ChargebackStatement(month, fixed_costs, lines, by_key)


def first_lines_with_fixed_costs(month: Month, count: int) -> tuple[list[Any], dict[str, Decimal]]:
    """The start of the statement of all tenants, from the running totals, and each funder's fixed costs."""
    used = UsageLine.objects.filter(month=month.first_day).alias(tokens=F("prompt_tokens") + F("completion_tokens"))
    # Arrays, because they load several times quicker than a row for each tenant.
    grouped = (
        used.filter(tokens__gt=0)
        .values("server", "funder")
        .annotate(slugs=ArrayAgg("tenant"), counts=ArrayAgg("tokens"))
    )
    tokens: dict[str, dict[str, int]] = defaultdict(dict)
    funders: dict[str, str] = {}
    for group in grouped:
        tokens[group["server"]].update(zip(group["slugs"], group["counts"], strict=True))
        funders |= dict.fromkeys(group["slugs"], group["funder"])
    lines: list[Any] = list(queries.usage_lines(month)[:count])
    # A share follows its tenant's line of usage. Only a dedicated server's tenant, or nobody, has one without that.
    payers = {"": ("", "")} | _holders(month) | {line.tenant: (line.name, line.funder) for line in lines}
    funders |= {slug: funder for slug, (_, funder) in payers.items()}
    fixed: dict[str, int] = defaultdict(int)
    for cost in _fixed_costs(month, tokens):
        lines += cost.lines(payers, payers.keys() & cost.cents.keys())
        for slug, cents in cost.cents.items():
            fixed[funders[slug]] += cents
    return sorted(lines, key=_order)[:count], {funder: cents * CENT for funder, cents in fixed.items()}


def lines_by_key(lines: Sequence[Any], month: Month) -> list[ChargebackLine]:
    """Splits one page of a statement's lines, or of the running totals, and reads only their tenants' keys."""
    of_keys = _used_by_key(queries.totals_in(month).filter(tenant__in={line.tenant for line in lines}))
    whole = (
        line
        if isinstance(line, ChargebackLine)
        else ChargebackLine("usage", line.tenant, line.name, line.funder, line.server, line.amount)
        for line in lines
    )
    return [part for line in whole for part in _parts(line, of_keys.get((line.tenant, line.server), []))]


def split(amount: Decimal, weights: Mapping[str, int]) -> dict[str, Decimal]:
    """Whole cents in proportion to the weights, adding up to `amount`. Spare cents go to the largest remainders."""
    return {name: part * CENT for name, part in _split_cents(int(amount / CENT), weights).items()}


def _split_cents(cents: int, weights: Mapping[str, int]) -> dict[str, int]:
    whole = sum(weights.values())
    parts = {name: cents * weight // whole for name, weight in weights.items()}
    remainders = {name: cents * weight % whole for name, weight in weights.items()}
    for name in sorted(sorted(weights), key=remainders.__getitem__, reverse=True)[: cents - sum(parts.values())]:
        parts[name] += 1
    return parts


def as_csv(statement: ChargebackStatement) -> StreamingHttpResponse:
    columns = "funder tenant name kind server requests estimated_requests prompt_tokens cached_tokens completion_tokens"
    header = ["month", *columns.split(), "token_share", "cost", "amount"]
    header += ["key", "key_name"] if statement.by_key else []
    named = {"currency": settings.CURRENCY} if settings.CURRENCY else {}
    rows = (
        [str(statement.month), *(_cell(getattr(line, name)) for name in header[1:]), *named.values()]
        for line in statement.lines
    )
    return csv_download(f"statement-{statement.month}.csv", [*header, *named], rows)


def _cell(value: object) -> object:
    """Small numbers would be written with an exponent."""
    return f"{value:f}" if isinstance(value, Decimal | float) else value


def _used_by_key(totals: QuerySet[MonthTotal]) -> dict[tuple[str, str], list[Any]]:
    name = Subquery(Key.objects.filter(pk=OuterRef("key"), tenant__slug=OuterRef("tenant")).order_by().values("name"))
    found = defaultdict(list)
    for row in totals.values("tenant", "server", "key").annotate(**queries.SUMS, key_name=name).order_by("key_name"):
        found[row["tenant"], row["server"]].append(row)
    return found


def _summed(of_keys: Mapping[tuple[str, str], list[Any]]) -> list[dict[str, Any]]:
    return [
        {"tenant": tenant, "server": server} | {name: sum(row[name] for row in rows) for name in AMOUNTS}
        for (tenant, server), rows in of_keys.items()
    ]


def _parts(line: ChargebackLine, rows: Sequence[Mapping[str, Any]]) -> Iterator[ChargebackLine]:
    """A line's amount is split, not rounded again for each key, so the totals are those of the statement by tenant."""
    is_usage = line.kind == "usage"
    weights = {
        str(row["key"]): int(row["cost"].scaleb(12)) if is_usage else row["prompt_tokens"] + row["completion_tokens"]
        for row in rows
    }
    whole = sum(weights.values())
    if not (whole or is_usage):
        yield line
        return
    amounts = split(line.amount, weights) if whole else dict.fromkeys(weights, line.amount)
    for row in rows:
        key = str(row["key"])
        part = replace(line, key=row["key"], key_name=row["key_name"] or "", amount=amounts[key])
        if is_usage:
            yield replace(part, **{name: row[name] for name in AMOUNTS})
        elif weights[key]:
            yield replace(part, token_share=(line.token_share or 0) * weights[key] / whole)


def _fixed_costs(month: Month, tokens: Mapping[str, dict[str, int]]) -> Iterator[FixedCost]:
    """Each server's fixed cost, split by the `tokens` that each tenant had there."""
    costs = month_end.values_then("server", "monthly_cost", month)
    later = ChangeRecord.objects.filter(action="server.registered", at__gte=month.end).values("subject")
    servers = Server.objects.exclude(retired_at__lt=month.start).exclude(name__in=later)
    for server in servers.select_related("dedicated_to"):
        cost, weights = (
            Decimal(costs.get(str(server.pk), server.monthly_cost)).quantize(CENT),
            tokens.get(server.name, {}),
        )
        if not cost:
            continue
        holder = server.dedicated_to
        if not weights and holder and holder.live_at and holder.live_at < month.end:
            weights = {holder.slug: 1}
        if not weights:
            yield FixedCost("unallocated", server.name, {"": int(cost / CENT)}, {})
            continue
        kind: Kind = "dedicated_server" if server.isolation == Isolation.DEDICATED else "shared_server"
        yield FixedCost(kind, server.name, _split_cents(int(cost / CENT), weights), weights)


def _holders(month: Month) -> dict[str, tuple[str, str]]:
    """A dedicated server's tenant pays for it without any usage."""
    return month_end.payers(Tenant.objects.filter(dedicated_servers__isnull=False), month)


def _order(line: Any) -> tuple[Any, ...]:
    return not line.funder, line.funder, not line.tenant, line.tenant, line.server
