"""What one pack covers. Tables reach tenants, servers and results through this, and so cannot forget the tenant."""

from dataclasses import dataclass, replace
from datetime import datetime, time, timedelta
from functools import cached_property
from typing import TypeVar

from django.db.models import Model, Q, QuerySet
from django.utils import timezone

from audit.chain import Verdict
from evidence.models import Pack
from isolation.models import Result, RouteException, Trigger
from isolation.probes.findings import Outcome
from isolation.queries.board import Panel, panels
from tenants.models import ServedModel, Server, Tenant
from tenants.rollout.queries import Fleet

M = TypeVar("M", bound=Model)


@dataclass(frozen=True)
class Scope:
    pack: Pack
    taken_at: datetime
    chain: Verdict

    @cached_property
    def tenant(self) -> Tenant | None:
        return Tenant.objects.filter(packs=self.pack).first()

    @property
    def start(self) -> datetime:
        return timezone.make_aware(datetime.combine(self.pack.since, time()))

    @property
    def end(self) -> datetime:
        return timezone.make_aware(datetime.combine(self.pack.until + timedelta(days=1), time()))

    def during(self, field: str) -> Q:
        return Q(**{f"{field}__gte": self.start, f"{field}__lt": self.end})

    def overlapping(self, began: str, ended: str) -> Q:
        return Q(**{f"{began}__lt": self.end}) & (Q(**{ended: None}) | Q(**{f"{ended}__gte": self.start}))

    def own(self, rows: QuerySet[M], slug_field: str = "tenant__slug") -> QuerySet[M]:
        return rows.filter(**{slug_field: self.tenant.slug}) if self.tenant else rows

    def tenants(self) -> QuerySet[Tenant]:
        return self.own(Tenant.objects.all(), "slug")

    def models(self) -> QuerySet[ServedModel]:
        if self.tenant is None:
            return ServedModel.objects.all()
        # An ended tenant keeps its allowlist, and its dedicated server may since have gone to another.
        return self.tenant.allowlist.filter(Q(server__dedicated_to=None) | Q(server__dedicated_to=self.tenant))

    def servers(self) -> QuerySet[Server]:
        return Server.objects.filter(pk__in=self.models().values("server")) if self.tenant else Server.objects.all()

    def results(self) -> QuerySet[Result]:
        """For one tenant, its own and those that name no tenant but are about its models or its servers as a whole."""
        if self.tenant is None:
            return Result.objects.all()
        # Runs made for a tenant check its server too, and would let this one count the others. A failure still shows.
        general = Q(run__tenant=None) & ~Q(run__trigger=Trigger.ONBOARDING) | Q(outcome=Outcome.FAILED)
        ours = Q(tenant=self.tenant)
        for server, name in self.models().values_list("server", "name"):
            ours |= general & Q(tenant=None, server=server, model__in=["", name])
        return Result.objects.filter(ours)

    def exceptions(self) -> QuerySet[RouteException]:
        """Those of the period, and those in force now."""
        ours = RouteException.objects.filter(standing__model__in=self.models())
        relevant = ours.filter(self.overlapping("granted_at", "ended_at") | Q(ended_at=None))
        return relevant.select_related("standing__model__server").order_by("granted_at")

    @cached_property
    def fleet(self) -> Fleet:
        return Fleet.now()

    @cached_property
    def panels(self) -> list[Panel]:
        servers, models = set(self.servers()), set(self.models())

        def narrowed(panel: Panel) -> Panel:
            rows = [row for row in panel.rows if row.standing.model in models]
            return replace(panel, rows=rows)

        return [narrowed(panel) for panel in panels(self.fleet) if panel.server in servers]
