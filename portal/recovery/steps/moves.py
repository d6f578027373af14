"""Models that were replaced. Keeping only what both histories allow would leave their tenants with neither model."""

from collections import defaultdict
from collections.abc import Iterator
from functools import partial

from portal.recovery.evidence import VAULT, Evidence
from portal.recovery.steps import Loss, Step
from tenants.actions.replacements import repeat_replacement
from tenants.models import Tenant
from tenants.models.register import APPROVED
from tenants.queries.policy import PolicyFacts
from tenants.queries.replacements import conflicts, successors_for

#: By a tenant's slug, then by a model that the backup gives it: the model that had taken its place in the end.
Moves = dict[str, dict[str, str]]


def lost_moves(evidence: Evidence) -> Moves:
    """Only Vault's journal tells of these. One whose successor the tenant has lost since does not count."""
    moves: Moves = defaultdict(dict)
    known, latest = evidence.of("move"), evidence.of("tenant")
    allowed = Tenant.objects.filter(slug__in=known, status__in=APPROVED, allowlist__isnull=False)
    for slug, name, server in allowed.values_list("slug", "allowlist__name", "allowlist__server__name"):
        hops, kept = dict(known[slug].values), latest[slug].values["models"]
        old = new = f"{name}@{server}"
        while new in hops and new not in kept:
            new = hops.pop(new)
        if new != old and new in kept:
            moves[slug][old] = new
    return moves


def replacements(moves: Moves) -> Iterator[Step | Loss]:
    """Where the move cannot be repeated, the tenants keep the old model, so that one replacement moves them again."""
    successors, models = defaultdict(set), PolicyFacts().models if moves else {}
    for moved in moves.values():
        for old, new in moved.items():
            successors[old].add(new)
    for old, (new, *others) in sorted((old, sorted(found)) for old, found in successors.items()):
        model, successor = models[old], models.get(new)
        if successor and successor in successors_for(model) and not others and not conflicts(model, successor):
            repeat = partial(repeat_replacement, model, successor=successor)
            yield Step("Model", old, f"Replace it by {new} again", VAULT, repeat)
        else:
            obstacle = "which cannot take its tenants now" if successor else "which the backup lacks"
            remedy = "They keep this model, even if it was retired, until an operator replaces it again."
            yield Loss("Model", old, f"It was replaced by {new}, {obstacle}. {remedy}")
