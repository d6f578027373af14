"""A month's charges by cost centre and tenant."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from typing import Any, Literal

from django.conf import settings
from django.http import StreamingHttpResponse

from audit.actors import can_see_all, require
from audit.models import ChangeRecord
from tenants.models import Isolation, Person, Server, Tenant
from usage import month_end, queries
from usage.models import CENT, to_the_cent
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


@dataclass(frozen=True)
class ChargebackStatement:
    month: Month
    fixed_costs: bool
    lines: list[ChargebackLine]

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


def statement_for(viewer: Person, month: Month, *, fixed_costs: bool = False) -> ChargebackStatement:
    """An owner gets their own tenants' usage. A share of a server would tell them how much the others use."""
    totals = queries.totals_in(month)
    if fixed_costs:
        require(viewer, can_see_all)
    if not viewer.sees_all:
        totals = totals.filter(tenant__in=viewer.tenant_slugs)
    used: list[Any] = list(totals.values("tenant", "server").annotate(**queries.SUMS))
    payers = month_end.payers(Tenant.objects.filter(slug__in=totals.values("tenant")), month)
    lines = []
    for row in used:
        name, funder = payers.get(row["tenant"], (row["tenant"], ""))
        lines.append(ChargebackLine("usage", name=name, funder=funder, amount=to_the_cent(row["cost"]), **row))
    if fixed_costs:
        payers |= month_end.payers(Tenant.objects.filter(dedicated_servers__isnull=False), month)
        lines += _fixed_lines(month, used, payers)
    lines.sort(key=lambda line: (not line.funder, line.funder, not line.tenant, line.tenant, line.server))
    return ChargebackStatement(month, fixed_costs, lines)


def split(amount: Decimal, weights: Mapping[str, int]) -> dict[str, Decimal]:
    """Whole cents in proportion to the weights, adding up to `amount`. Spare cents go to the largest remainders."""
    cents, whole = int(amount / CENT), sum(weights.values())
    parts = {name: divmod(cents * weight, whole) for name, weight in weights.items()}
    spare = cents - sum(part for part, _ in parts.values())
    rounded_up = set(sorted(parts, key=lambda name: (-parts[name][1], name))[:spare])
    return {name: (part + (name in rounded_up)) * CENT for name, (part, _) in parts.items()}


def as_csv(statement: ChargebackStatement) -> StreamingHttpResponse:
    columns = "funder tenant name kind server requests estimated_requests prompt_tokens cached_tokens completion_tokens"
    header = ["month", *columns.split(), "token_share", "cost", "amount"]
    named = {"currency": settings.CURRENCY} if settings.CURRENCY else {}
    rows = (
        [str(statement.month), *(_cell(getattr(line, name)) for name in header[1:]), *named.values()]
        for line in statement.lines
    )
    return csv_download(f"statement-{statement.month}.csv", [*header, *named], rows)


def _cell(value: object) -> object:
    """Small numbers would be written with an exponent."""
    return f"{value:f}" if isinstance(value, Decimal | float) else value


def _fixed_lines(
    month: Month, used: Sequence[Mapping[str, Any]], payers: Mapping[str, tuple[str, str]]
) -> Iterator[ChargebackLine]:
    tokens: dict[str, dict[str, int]] = defaultdict(dict)
    for row in used:
        if count := row["prompt_tokens"] + row["completion_tokens"]:
            tokens[row["server"]][row["tenant"]] = count
    costs = month_end.values_then("server", "monthly_cost", month)
    later = ChangeRecord.objects.filter(action="server.registered", at__gte=month.end).values("subject")
    servers = Server.objects.exclude(retired_at__lt=month.start).exclude(name__in=later)
    for server in servers.select_related("dedicated_to"):
        cost, weights = Decimal(costs.get(str(server.pk), server.monthly_cost)).quantize(CENT), tokens[server.name]
        if not cost:
            continue
        holder = server.dedicated_to
        if not weights and holder and holder.live_at and holder.live_at < month.end:
            weights = {holder.slug: 1}
        if not weights:
            yield ChargebackLine("unallocated", "", "", "", server.name, cost)
            continue
        kind: Kind = "dedicated_server" if server.isolation == Isolation.DEDICATED else "shared_server"
        whole = sum(weights.values())
        for slug, part in split(cost, weights).items():
            name, funder = payers.get(slug, (slug, ""))
            yield ChargebackLine(kind, slug, name, funder, server.name, part, weights[slug] / whole)
