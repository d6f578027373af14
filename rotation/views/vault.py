import uuid
from functools import partial
from typing import Any

from django.http import HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.urls import reverse
from django.views.decorators.http import require_POST, require_safe

from audit.actors import can_see_all, require
from rotation.actions import findings as actions
from rotation.models import Comparison, Finding
from rotation.queries import findings as queries
from tenants.permissions import can_secure
from web.forms import ReasonForm, action_page, posted
from web.paging import page_of


@require_safe
def vault(request: Any) -> HttpResponse:
    require(request.user, can_see_all)
    context = {
        "comparison": Comparison.latest(),
        "page": page_of(queries.findings().order_by("-resolved_at", "-noticed_at"), request),
        "waiting": queries.needing_remedy().count(),
        "newest": queries.needing_remedy().first(),
    }
    return render(request, "rotation/vault.html", context)


@require_POST
def compare(request: Any) -> HttpResponse:
    actions.request_comparison(actor=request.user)
    return redirect("rotation:vault")


def remedy(request: Any, pk: uuid.UUID) -> HttpResponse:
    """For this finding, or with `?earlier` for every one up to it: never for one that the person has not seen."""
    require(request.user, can_secure)
    finding = get_object_or_404(Finding, pk=pk)
    earlier = queries.needing_remedy().filter(noticed_at__lte=finding.noticed_at)
    chosen = list(earlier) if "earlier" in request.GET else [finding]
    replaced = sum(1 for each in chosen if each.salt_id)
    return action_page(
        request,
        ReasonForm(posted(request)),
        partial(actions.remedy, chosen, actor=request.user),
        then=reverse("rotation:vault"),
        done="The remedy is under way.",
        title=f"Remedy {finding if len(chosen) == 1 else f'{len(chosen)} findings'}",
        intro=_consequences(replaced, len(chosen) - replaced),
        submit="Apply remedy",
        danger=True,
    )


def _consequences(replaced: int, destroyed: int) -> str:
    def salts(count: int, kind: str = "salt") -> str:
        return f"One {kind} is" if count == 1 else f"{count:,} {kind}s are"

    cold = f"{salts(replaced)} replaced at once, as an emergency. The tenants' caches go cold. "
    gone = f"{salts(destroyed, 'left-over salt')} destroyed for good, once every gateway holds the newest config."
    return (cold if replaced else "") + (gone if destroyed else "")
