"""What several requests have in common, and what stands out. Between them, the two show every term that is signed."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from tenants.models import Isolation, Person, SelfServicePolicy, Sensitivity, Tenant, TenantRequest
from tenants.queries import approvals, moves
from tenants.queries.inbox import Turn
from tenants.queries.policy import PolicyFacts, self_service, unknown_slugs, violations
from tenants.queries.register import terms_of, with_terms
from tenants.terms import LIMITS, TERMS, Terms, more_sensitive
from web.money import amount
from web.templatetags.display import plain

UNCHANGED = "unchanged"
NOTHING = plain("")


@dataclass
class Row:
    turn: Turn
    #: Why it cannot be signed with the others.
    obstacle: str = ""
    cautions: list[str] = field(default_factory=list)
    #: By label: where it departs from most of the others, and its values of the terms on which there is no majority.
    unusual: dict[str, str] = field(default_factory=dict)
    particular: dict[str, str] = field(default_factory=dict)

    @property
    def stands_out(self) -> bool:
        return bool(self.cautions or self.unusual or self.turn.partners)


@dataclass(frozen=True)
class Shared:
    label: str
    value: str
    exceptions: int


@dataclass(frozen=True)
class Comparison:
    #: Those that stand out come first.
    rows: list[Row]
    left_out: list[Row]
    shared: list[Shared]
    #: Those that hold for every request.
    cautions: list[str]


def shown(name: str, value: Any) -> str:
    """A term's value in the form's words."""
    if value is None:
        return TERMS[name].empty
    return amount(value) if name == "budget" else plain(value)


def compare(viewer: Person, turns: Sequence[Turn]) -> Comparison:
    rows, facts = [Row(turn) for turn in turns], PolicyFacts()
    for row in rows:
        if found := violations(row.turn.request.tenant, row.turn.request.terms, facts):
            row.obstacle = found[0].message_for(viewer) if row.turn.sees_terms else "Ask a security owner."
    _hold_back_later_joiners([row for row in rows if not row.obstacle])
    signable = [row for row in rows if not row.obstacle]
    readable = [row for row in signable if row.turn.sees_terms]
    requests = [row.turn.request for row in readable]
    tenants = with_terms(Tenant.objects.filter(pk__in=[request.tenant_id for request in requests]))
    current, cautions = {tenant.pk: terms_of(tenant) for tenant in tenants}, Cautions(viewer, requests)
    of_models: dict[tuple[object, ...], list[str]] = {}
    for row, request in zip(readable, requests, strict=True):
        alike = (request.kind, bool(request.tenant.cleared_at), current[request.tenant_id].models, request.terms.models)
        if alike not in of_models:
            of_models[alike] = moves.warnings_for(request)
        row.cautions = cautions.of(request, current[request.tenant_id]) + of_models[alike]
        row.particular = _values(viewer, request, current[request.tenant_id])
    shared = _factor_out(readable) if len(readable) > 1 else []
    universal = (
        [text for text in readable[0].cautions if all(text in row.cautions for row in readable)] if shared else []
    )
    for row in readable:
        row.cautions = [text for text in row.cautions if text not in universal]
        row.particular = {label: text for label, text in row.particular.items() if text not in (UNCHANGED, NOTHING)}
    return Comparison(
        rows=sorted(signable, key=lambda row: not row.stands_out),
        left_out=[row for row in rows if row.obstacle],
        shared=[one for one in shared if one.value not in (UNCHANGED, NOTHING)],
        cautions=universal,
    )


class Cautions:
    """What a signer should not overlook, whatever the other requests are like."""

    def __init__(self, viewer: Person, requests: Sequence[TenantRequest]) -> None:
        self._defaults = self_service()
        self._unknown: set[str] = set()
        self._names: Counter[str] = Counter()
        if viewer.sees_all:
            self._unknown = unknown_slugs(slug for request in requests for slug in request.terms.never_share)
            namesakes = Tenant.objects.filter(name__in=[request.tenant.name for request in requests])
            self._names.update(namesakes.exclude(status="rejected").values_list("name", flat=True))

    def of(self, request: TenantRequest, current: Terms) -> list[str]:
        wanted = request.terms
        found = list(_of_change(request, current) if request.tenant.is_approved else self._of_new_tenant(request))
        if request.joining:
            found.append(f"Joins the sharing group {request.joining}, whose members can learn each other's prompts.")
        if unknown := sorted(self._unknown.intersection(wanted.never_share)):
            found.append(f"Its never-share list names {', '.join(unknown)}, and no tenant has such a slug.")
        return found

    def _of_new_tenant(self, request: TenantRequest) -> Iterator[str]:
        terms = request.terms
        if terms.sensitivity in (Sensitivity.CONFIDENTIAL, Sensitivity.REGULATED):
            yield f"Holds {terms.sensitivity} data, on a {terms.isolation} server."
        if all(getattr(terms, name) is None for name in LIMITS):
            yield "Has no limits."
        elif request.self_service and (above := _above(self._defaults, terms)):
            yield f"Asks for more than the default: {above}."
        if request.self_service and (terms.weight or 1) > 1:
            yield f"Asks for {terms.weight} times the usual share of a busy server."
        if not terms.models:
            yield "Has no models."
        if self._names[terms.name] > 1:
            yield "Another tenant has the same name."


def _of_change(request: TenantRequest, current: Terms) -> Iterator[str]:
    wanted = request.terms
    if request.review:
        yield f"{request.review} All its terms are signed again."
    if request.is_transfer:
        yield f"Passes to {wanted.owner}, who can then issue its keys."
    if more_sensitive(current, than=wanted):
        yield "Lowers its sensitivity."
    if current.isolation == Isolation.DEDICATED != wanted.isolation:
        yield "Leaves its dedicated server."
    if (current.cache_scope, current.user_source) != (wanted.cache_scope, wanted.user_source) and not request.joining:
        yield "Changes who shares a cache within the tenant."
    if set(current.never_share) - set(wanted.never_share):
        yield "Shortens its never-share list."
    if any(getattr(wanted, name) is None and getattr(current, name) is not None for name in LIMITS):
        yield "Removes a limit."


def _above(defaults: SelfServicePolicy, terms: Terms) -> str:
    limited = [name for name in LIMITS if getattr(defaults, name) is not None]
    above = [name for name in limited if (asked := getattr(terms, name)) is None or asked > getattr(defaults, name)]
    return ", ".join(TERMS[name].label.lower() for name in above)


def _values(viewer: Person, request: TenantRequest, current: Terms) -> dict[str, str]:
    kind = request.kind.capitalize() + (", self-service" if request.self_service else "")
    values = {"Request": kind, "Asked by": request.requested_by, "Reason": plain(request.reason)}
    for name, wanted in request.terms.values().items():
        if name != "name" and name not in viewer.hidden_fields:
            held, text = getattr(current, name), shown(name, wanted)
            if request.tenant.is_approved and held != wanted:
                text = f"{shown(name, held)} → {text}"
            elif request.kind == "change":
                text = UNCHANGED
            values[TERMS[name].label] = text
    return values


def _factor_out(rows: Sequence[Row]) -> list[Shared]:
    """Take from the rows each value that more than half of them have."""
    shared = []
    for label in list(rows[0].particular):
        ((usual, count),) = Counter(row.particular[label] for row in rows).most_common(1)
        if count * 2 > len(rows):
            for row in rows:
                if (value := row.particular.pop(label)) not in (usual, UNCHANGED):
                    row.unusual[label] = "none" if value == NOTHING else value
            shared.append(Shared(label, usual, sum(label in row.unusual for row in rows)))
    return shared


def _hold_back_later_joiners(rows: Sequence[Row]) -> None:
    """A tenant that joins a group voids the signatures of all others who ask to, so it is signed without them."""
    joiners: dict[int, list[Row]] = {}
    for row in rows:
        if group := row.turn.request.joining_id:
            joiners.setdefault(group, []).append(row)
    for rivals in joiners.values():
        if len(rivals) > 1 and (first := next((row for row in rivals if _completes(row.turn)), None)):
            name = first.turn.request.tenant.name
            for row in rivals:
                if row is not first:
                    row.obstacle = f"{name} joins the same sharing group first. Everyone then signs this one afresh."


def _completes(turn: Turn) -> bool:
    unsigned = [line for line in approvals.lines(turn.request) if not line.signature]
    return len(unsigned) == bool(turn.capacity) + len(turn.partners)
