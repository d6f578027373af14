"""Keeps the statement's usage lines and each funder's total up to date, so that a page of it sums no whole month."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from datetime import date
from decimal import Decimal

from django.db import transaction
from django.db.models import QuerySet

from audit.models import ChangeRecord
from tenants.models import Tenant
from usage.models import AMOUNTS, FunderTotal, Refiling, UsageLine
from usage.month_end import payers
from usage.months import Month

#: A month's first day, a tenant and a server.
Place = tuple[date, str, str]


def add(used: Mapping[Place, Mapping[str, int | Decimal]]) -> None:
    """Call last in the transaction that counts a batch: every other batch waits from here to its commit."""
    follow_funders()
    known = UsageLine.objects.filter(month__in={at[0] for at in used}, tenant__in={at[1] for at in used})
    lines = {(line.month, line.tenant, line.server): line for line in known}
    nothing = dict.fromkeys(AMOUNTS, 0) | {"cost": Decimal(0)}
    for (month, tenant, server), funder in _funders(used.keys() - lines.keys()).items():
        lines[month, tenant, server] = UsageLine(month=month, tenant=tenant, server=server, funder=funder, **nothing)
    moves: dict[tuple[date, str], Decimal] = defaultdict(Decimal)
    for place, amounts in used.items():
        line = lines[place]
        before = line.amount
        for name in AMOUNTS:
            setattr(line, name, getattr(line, name) + amounts[name])
        moves[line.month, line.funder] += line.amount - before
    _save([lines[place] for place in used], moves)


@transaction.atomic
def follow_funders() -> None:
    """Move the lines of tenants whose funder has changed. This takes the lock that orders all writers here."""
    refiling, _ = Refiling.objects.select_for_update().get_or_create(pk=1)
    # Records commit in the order of their numbers, so none can turn up later below the head.
    head = ChangeRecord.objects.values_list("number", flat=True).first() or 0
    if head != refiling.through:
        _refile(UsageLine.objects.filter(tenant__in=_funder_changes(refiling.through).values("tenant")))
        refiling.through = head
        refiling.save()


def are_current() -> bool:
    """False from a change of a funder until the lines have been moved to the new one."""
    return not _funder_changes(Refiling.objects.values_list("through", flat=True).first() or 0).exists()


def _funder_changes(after: int) -> QuerySet[ChangeRecord]:
    return ChangeRecord.objects.filter(number__gt=after, after__has_key="funder")


def _refile(doubtful: QuerySet[UsageLine]) -> None:
    lines = {(line.month, line.tenant, line.server): line for line in doubtful}
    moves: dict[tuple[date, str], Decimal] = defaultdict(Decimal)
    for place, funder in _funders(lines).items():
        line = lines[place]
        moves[line.month, line.funder] -= line.amount
        moves[line.month, funder] += line.amount
        line.funder = funder
    _save(lines.values(), moves)


def _funders(places: Collection[Place]) -> dict[Place, str]:
    tenants = Tenant.objects.filter(slug__in={tenant for _, tenant, _ in places})
    by_month = {month: payers(tenants, Month(month)) for month in {month for month, _, _ in places}}
    return {(month, tenant, server): by_month[month].get(tenant, ("", ""))[1] for month, tenant, server in places}


def _save(lines: Collection[UsageLine], moves: Mapping[tuple[date, str], Decimal]) -> None:
    UsageLine.objects.bulk_create(
        lines, update_conflicts=True, unique_fields=["id"], update_fields=["funder", *AMOUNTS]
    )
    known = FunderTotal.objects.filter(month__in={at[0] for at in moves}, funder__in={at[1] for at in moves})
    before = {(total.month, total.funder): total.amount for total in known}
    totals = [
        FunderTotal(month=month, funder=funder, amount=before.get((month, funder), 0) + move)
        for (month, funder), move in moves.items()
    ]
    FunderTotal.objects.bulk_create(
        totals, update_conflicts=True, unique_fields=["month", "funder"], update_fields=["amount"]
    )
