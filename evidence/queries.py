from collections.abc import Iterable
from dataclasses import dataclass

from django.core.exceptions import ValidationError
from django.db.models import QuerySet

from audit.actors import require
from evidence.models import PER_SERVER, WORDINGS, Kind, Pack, Statement
from evidence.permissions import can_request
from isolation.models import LoadTest
from tenants.models import Person, Server, Tenant


@dataclass(frozen=True)
class Requirement:
    """A statement that ought to exist, with the one that was last signed for it unless that was withdrawn."""

    kind: Kind
    server: Server | None
    statement: Statement | None
    #: For “Load test done”, the server's latest.
    load_test: LoadTest | None = None

    @property
    def state(self) -> str:
        return self.statement.state if self.statement else "missing"

    @property
    def wording(self) -> str:
        return self.statement.wording if self.statement else WORDINGS[self.kind]

    @property
    def subject(self) -> str:
        return str(self.server or "the installation")

    @property
    def tone(self) -> str:
        """Never that of a passed check."""
        return {"stated": "plain", "expiring": "warn", "missing": "warn"}.get(self.state, "bad")


def statements() -> QuerySet[Statement]:
    return Statement.objects.select_related("server", "signer")


def requirements(servers: Iterable[Server] | None = None) -> list[Requirement]:
    """Of the installation, and then of each server. By default that is every server in use."""
    standing = {(statement.kind, statement.server): statement for statement in statements().filter(ending="")}
    places = [None, *(Server.objects.filter(retired_at=None) if servers is None else servers)]
    latest = LoadTest.objects.select_related("server").order_by("server_id", "-requested_at").distinct("server_id")
    tests: dict[tuple[Kind, Server | None], LoadTest] = {(Kind.LOAD_TEST, test.server): test for test in latest}
    return [
        Requirement(kind, server, standing.get((kind, server)), tests.get((kind, server)))
        for server in places
        for kind in Kind
        if (kind in PER_SERVER) == (server is not None)
    ]


def missing_by_server(required: list[Requirement]) -> dict[Server | None, list[str]]:
    """The titles of the missing statements. Before the first server there is nothing to make one about."""
    missing: dict[Server | None, list[str]] = {}
    for requirement in required if any(requirement.server for requirement in required) else ():
        if requirement.statement is None:
            missing.setdefault(requirement.server, []).append(requirement.kind.label)
    return missing


def packs_for(viewer: Person) -> QuerySet[Pack]:
    """An owner has those they asked for, for as long as they own the tenant. A pack of everything needs a role."""
    packs = Pack.objects.select_related("tenant", "requested_by")
    return packs if viewer.sees_all else packs.filter(requested_by=viewer, tenant__owner=viewer)


def tenant_named(viewer: Person, slug: str | None) -> Tenant | None:
    """Another's tenant is refused exactly like one that does not exist."""
    tenant = Tenant.objects.filter(slug=slug).first() if slug else None
    require(viewer, can_request, tenant)
    if slug and tenant is None:
        raise ValidationError({"tenant": "No tenant has that slug."})
    return tenant
