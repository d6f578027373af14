"""Models' tenants, and the replacements that move them."""

from collections import Counter
from dataclasses import dataclass

from django.db.models import Count, Exists, OuterRef, Q, QuerySet

from tenants.imports.stored import stored
from tenants.models import ModelReplacement, Person, Role, ServedModel, Status, Tenant
from tenants.models.register import APPROVED
from tenants.models.servers import AVAILABLE
from tenants.permissions import can_confirm_replacement
from tenants.queries import moves
from tenants.queries.checklist import Step, blocker
from tenants.queries.people import holding
from tenants.queries.policy import PolicyFacts, violations
from tenants.queries.servers import replicas_without_shapes
from tenants.rollout.models import Divergence
from tenants.rollout.queries import Fleet
from tenants.terms import public_name, with_successor

State = ModelReplacement.State
MAX_CONFLICTS_NAMED = 10


def tenants_of(model: ServedModel) -> QuerySet[Tenant]:
    return Tenant.objects.filter(allowlist=model, status__in=APPROVED)


def tenant_counts() -> Counter[int]:
    """How many `tenants_of` gives, by the model's id. Most tenants are approved, so only the others are read."""
    counts = Tenant.allowlist.through.objects.values_list("servedmodel").annotate(count=Count("*"))
    others = counts.filter(tenant__status__in=[status for status in Status if status not in APPROVED])
    return Counter(dict(counts)) - Counter(dict(others))


def open_replacements() -> QuerySet[ModelReplacement]:
    replacements = ModelReplacement.objects.filter(closed_at=None)
    return replacements.select_related("model__server", "successor__server", "confirmed_by")


def involving(model: ServedModel) -> QuerySet[ModelReplacement]:
    return open_replacements().filter(Q(model=model) | Q(successor=model))


def latest_of(model: ServedModel) -> ModelReplacement | None:
    """The open one, or else the one that replaced it."""
    current = model.replacements.filter(Q(closed_at=None) | Q(state=State.COMPLETED, successor=model.replaced_by_id))
    return current.select_related("successor__server", "confirmed_by").first()


def awaiting(person: Person) -> list[ModelReplacement]:
    """Those that this person can confirm."""
    requested = open_replacements().filter(state=State.REQUESTED).prefetch_related("authors")
    return [one for one in requested if can_confirm_replacement(person, one)] if person.is_security else []


def lapsed_confirmations() -> QuerySet[ModelReplacement]:
    """Their signer has lost the role, or they come from a backup, which would not know of a later cancellation."""
    entitled = holding(Role.SECURITY, "confirmed_by__") & Q(confirmed_by__is_active=True)
    restored = Exists(Divergence.objects.filter(noticed_at__gt=OuterRef("confirmed_at")))
    return open_replacements().filter(~entitled | restored, state=State.CONFIRMED)


def successors_for(model: ServedModel) -> QuerySet[ServedModel]:
    leaving = open_replacements().values("model")
    return ServedModel.objects.filter(AVAILABLE).exclude(pk=model.pk).exclude(pk__in=leaving).select_related("server")


def conflicts(model: ServedModel, successor: ServedModel) -> list[str]:
    """How the tenants' terms would break the policy with the successor in the model's place. They name tenants."""
    facts, found = PolicyFacts(), []
    for row in stored(tenants_of(model)):
        tenant, terms = Tenant(pk=row.pk, slug=row.slug), row.terms
        moved = terms.with_values(models=with_successor(terms.models, model.reference, successor.reference))
        reasons = []
        if successor.reference not in moved.models:
            other = next(each for each in moved.models if public_name(each) == successor.name)
            reasons.append(f"It has {other}, and can have one model of each name.")
        if broken := violations(tenant, moved, facts):
            standing = violations(tenant, terms, facts)
            reasons += [violation.reason for violation in broken if violation not in standing]
        if reasons:
            found.append(f"{row.slug}: {' '.join(reasons)}")
    more = len(found) - MAX_CONFLICTS_NAMED
    return found[:MAX_CONFLICTS_NAMED] + ([f"And {more:,} more."] if more > 0 else [])


def obstacle(replacement: ModelReplacement) -> str:
    """Why traffic cannot move yet, apart from signatures and conflicts."""
    model, successor = replacement.model, replacement.successor
    if model.name != successor.name and replicas_without_shapes():
        return f"A gateway of an earlier release could not keep the name {model.name} working. It must be upgraded."
    return moves.obstacle(successor, replacing=model)


@dataclass(frozen=True)
class Progress:
    """A replacement as one viewer may see it."""

    replacement: ModelReplacement
    steps: list[Step]
    warnings: list[str]

    @property
    def next_step(self) -> Step | None:
        return blocker(self.steps)


def progress_of(model: ServedModel, viewer: Person) -> Progress | None:
    if (replacement := latest_of(model)) is None:
        return None
    is_open, confirmer = replacement.closed_at is None, replacement.confirmed_by
    waits_for = obstacle(replacement) if is_open else ""
    broken = replacement.conflicts if viewer.sees_all else "An operator must settle a conflict."
    unsigned = "A security owner must confirm." if is_open else "Given before the database was restored."
    steps = [
        Step("Policy", not replacement.conflicts, broken if replacement.conflicts else "Checked for each tenant."),
        Step("Confirmation", bool(confirmer) or not is_open, f"By {confirmer}." if confirmer else unsigned),
        Step("Successor", not waits_for, waits_for or "Cleared by the isolation checks."),
        Step("Tenants", False, "They move together, once the steps before are done.")
        if is_open
        else _moved(replacement, viewer),
    ]
    return Progress(replacement, steps, moves.differences(model, replacement.successor) if is_open else [])


def _moved(replacement: ModelReplacement, viewer: Person) -> Step:
    if waiting := Fleet.now().rollout(replacement.config_version).waiting_for:
        names = ", ".join(replica.name for replica in waiting) if viewer.sees_all else "a gateway"
        return Step("Tenants", False, f"Waiting for {names} to confirm. Keep the old server running until then.")
    count = f"{replacement.tenants_moved:,} moved" if viewer.sees_all else "Moved"
    return Step("Tenants", True, f"{count}, and every gateway has confirmed.")
