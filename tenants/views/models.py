from typing import Any

from django.db.models import Q
from django.shortcuts import get_object_or_404

from audit.actors import can_see_all
from audit.queries import changes_for
from tenants import permissions
from tenants.models import ModelReplacement, ServedModel
from tenants.models.register import APPROVED
from tenants.queries import replacements
from tenants.queries.register import all_models_for, tenants_for
from web.paging import page_of
from web.views import page_view


@page_view("tenants/models.html", permission=can_see_all)
def models(request: Any) -> dict[str, Any]:
    every = ServedModel.objects.filter(server__retired_at=None).select_related("server")
    page = page_of(every.order_by("-retired_at", "name", "server__name"), request)
    counts = replacements.tenant_counts()
    return {
        "page": page,
        "rows": [(model, counts[model.pk]) for model in page.rows],
        "being_replaced": set(replacements.open_replacements().values_list("model", flat=True)),
    }


@page_view("tenants/model.html")
def model(request: Any, pk: int) -> dict[str, Any]:
    viewer = request.user
    found = get_object_or_404(all_models_for(viewer), pk=pk)
    progress = replacements.progress_of(found, viewer)
    asked = progress.replacement if progress and not progress.replacement.closed_at else None
    its_replacements = [str(pk) for pk in found.replacements.values_list("pk", flat=True)]
    about_it = Q(subject_type="servedmodel", subject_id=str(pk), action__startswith="model.")
    about_it &= ~Q(action="model.routes_changed")
    about_it |= Q(subject_type="modelreplacement", subject_id__in=its_replacements)
    return {
        "model": found,
        "progress": progress,
        "asked": asked,
        "moving": progress and progress.next_step and progress.replacement.state != ModelReplacement.State.REQUESTED,
        "succeeding": replacements.open_replacements().filter(successor=found) if viewer.sees_all else [],
        "tenants": tenants_for(viewer).prefetch_related(None).filter(allowlist=found, status__in=APPROVED),
        "changes": changes_for(viewer).filter(about_it)[:6],
        "can_operate": permissions.can_operate(viewer) and not found.server.retired_at,
        "can_confirm": asked and not asked.confirmed_by and permissions.can_confirm_replacement(viewer, asked),
        "can_cancel": asked and permissions.can_administer(viewer),
    }
