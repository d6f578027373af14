from functools import partial
from typing import Any

from django.http import HttpResponse
from django.shortcuts import get_object_or_404, render
from django.views.decorators.http import require_safe

from audit.actors import can_see_all, require
from isolation.actions.releases import can_review, sign_release
from isolation.forms import ReviewForm
from isolation.models import Release
from isolation.models.releases import CHECKLIST
from isolation.models.runs import WHOLE
from isolation.queries.runs import runs_for
from tenants.models import DutyKind
from tenants.queries.duties import holder_of
from web.forms import action_page, posted
from web.paging import page_of


@require_safe
def releases(request: Any) -> HttpResponse:
    require(request.user, can_see_all)
    page = page_of(Release.objects.select_related("server", "previous"), request)
    return render(request, "isolation/releases.html", {"page": page})


def release(request: Any, pk: int) -> HttpResponse:
    require(request.user, can_review if request.method == "POST" else can_see_all)
    found = get_object_or_404(Release.objects.select_related("server", "previous"), pk=pk)
    runs = runs_for(request.user).filter(trigger__in=WHOLE, tenant=None)
    elsewhere = Release.objects.filter(version=found.version, state=Release.State.SIGNED).exclude(server=found.server)
    return action_page(
        request,
        ReviewForm(posted(request)),
        partial(sign_release, found, actor=request.user),
        then=found.get_absolute_url(),
        done="The review is signed.",
        template="isolation/release.html",
        release=found,
        checklist=CHECKLIST,
        holder=holder_of(DutyKind.RELEASE_REVIEW),
        can_sign=can_review(request.user),
        run=runs.filter(vllm_versions__contains={found.server.name: found.version}).first(),
        elsewhere=elsewhere.select_related("server").first(),
    )
