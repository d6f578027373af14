"""Takes a model from all its tenants and open requests, and gives them a successor if it has one.

The number of queries does not depend on the number of tenants. Callers hold the transaction.
"""

from collections.abc import Sequence
from typing import Any

from django.db.models import Q
from django.utils import timezone

from audit.actions import Entry
from audit.actors import Actor
from audit.bulk import Rows, record_many
from audit.models import ChangeRecord
from tenants.actions.batches import Allowance
from tenants.actions.placing import claim_servers
from tenants.imports.stored import stored
from tenants.models import Isolation, Key, ServedModel, Tenant, TenantRequest
from tenants.models.register import ENDED
from tenants.queries.approvals import open_requests
from tenants.rollout.publishing import publish_each
from tenants.terms import Terms, kept_models, public_name, with_successor


def reassign(model: ServedModel, successor: ServedModel | None, cause: Entry, *, actor: Actor) -> ChangeRecord:
    """Record `cause`, then each tenant's part, all with one timestamp. Gives the record of `cause`."""
    asking = open_requests().filter(content__models__contains=[model.reference])
    concerned = Tenant.objects.filter(Q(pk__in=model.tenants.values("pk")) | Q(pk__in=asking.values("tenant")))
    concerned = concerned.exclude(status__in=ENDED)
    tenants = concerned.in_bulk()
    requests = {request.tenant_id: request for request in open_requests().filter(tenant__in=list(tenants))}
    action = "tenant.model_replaced" if successor else "tenant.model_retired"
    renamed = successor is not None and successor.name != model.name
    moved, edited, allowances = [], [], []

    def without_model(terms: Terms) -> Terms:
        models = with_successor(terms.models, model.reference, successor.reference if successor else None)
        return terms.with_values(models=models)

    for row in stored(concerned):
        tenant, terms = tenants[row.pk], without_model(row.terms)
        if successor and successor.reference in terms.models:
            allowances.append(Allowance(tenant_id=tenant.pk, servedmodel_id=successor.pk))
        if successor and renamed:
            tenant.model_aliases = _with_alias(tenant.model_aliases, model.name, successor.name)
        if tenant.is_approved and terms != row.terms:
            moved.append(Entry(action, tenant, reason=cause.reason, **row.terms.changes_to(terms)))
        if row.waiting:
            wanted = without_model(row.waiting)
            if successor is None and model.reference in set(row.waiting.models) - set(row.terms.models):
                wanted = _keeping(terms, wanted)
            if wanted == row.waiting and wanted != terms:
                continue  # Its terms are still those that were signed, so the revision stays.
            edited.append(_edit(requests[tenant.pk], wanted, terms, reason=cause.reason))
        tenant.revision += 1

    Allowance.objects.filter(servedmodel=model, tenant__in=list(tenants)).delete()
    Rows(allowances, ignore_conflicts=True).save()
    Rows(list(tenants.values()), updating=["revision", "model_aliases"]).save()
    Rows(list(requests.values()), updating=["content", "state", "closed_at"]).save()
    served: list[Any] = [entry.subject for entry in moved]
    keys = _rename_in_keys(served, model.name, successor.name) if successor and renamed else []
    if model.server.isolation == Isolation.DEDICATED:
        for tenant in served:
            claim_servers(tenant)
    change, *parts = record_many(actor, [cause, *moved, *edited])
    publish_each(dict(zip(served, parts, strict=False)), keys)
    return change


def _keeping(in_force: Terms, wanted: Terms) -> Terms:
    """A request that has lost the model that it asked for no longer gives up those that serve until then."""
    names = kept_models(in_force, wanted)
    kept = [reference for reference in in_force.models if public_name(reference) in names]
    return wanted.with_values(models=tuple(sorted({*wanted.models, *kept})))


def _with_alias(aliases: dict[str, str], old: str, new: str) -> dict[str, str]:
    """Earlier aliases of the old name follow it, so that none needs two steps."""
    followed = {alias: new if name == old else name for alias, name in aliases.items()} | {old: new}
    return {alias: name for alias, name in followed.items() if alias != new}


def _edit(request: TenantRequest, wanted: Terms, in_force: Terms, *, reason: str) -> Entry:
    """A request that has nothing left to ask for is withdrawn."""
    changes, request.content = request.terms.changes_to(wanted), wanted.as_json()
    if request.kind == "change" and wanted == in_force:
        request.state, request.closed_at = TenantRequest.State.WITHDRAWN, timezone.now()
        return Entry("request.withdrawn", request, reason=reason, **changes)
    return Entry("request.edited", request, reason=reason, **changes)


def _rename_in_keys(tenants: Sequence[Tenant], old: str, new: str) -> list[Key]:
    """A key that is narrowed to the model follows it to the successor."""
    keys = list(Key.objects.filter(tenant__in=tenants, only_models__contains=[old], revoked_at=None))
    for key in keys:
        key.only_models = sorted({new if name == old else name for name in key.only_models})
    Rows(keys, updating=["only_models"]).save()
    return keys
