from typing import Any

from django import forms

from audit.actors import can_see_all, require
from isolation.actions.releases import can_review
from isolation.models import Release
from isolation.models.releases import CHECKLIST
from isolation.models.runs import WHOLE
from isolation.operations import SignRelease
from isolation.queries.runs import runs_for
from tenants.models import DutyKind
from tenants.queries.duties import holder_of
from web.paging import page_of
from web.views import page_view


@page_view("isolation/releases.html", permission=can_see_all)
def releases(request: Any) -> dict[str, Any]:
    page = page_of(Release.objects.select_related("server", "previous"), request)
    return {"page": page}


class ReleasePage(SignRelease):
    """All staff can read a release. Those who may review it sign on the same page."""

    permission = can_see_all
    template = "isolation/release.html"

    def prepare_form(self, form: forms.Form) -> None:
        if form.is_bound:
            require(self.user, can_review)

    def page_context(self, form: forms.Form) -> dict[str, Any]:
        found = self.subject
        runs = runs_for(self.user).filter(trigger__in=WHOLE, tenant=None)
        signed = Release.objects.filter(version=found.version, state=Release.State.SIGNED)
        return {
            "release": found,
            "checklist": CHECKLIST,
            "holder": holder_of(DutyKind.RELEASE_REVIEW),
            "can_sign": can_review(self.user),
            "run": runs.filter(vllm_versions__contains={found.server.name: found.version}).first(),
            "elsewhere": signed.exclude(server=found.server).select_related("server").first(),
        }
