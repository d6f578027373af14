from typing import Any

from django.http import HttpResponse
from django.shortcuts import render
from django.views.decorators.http import require_safe

from audit.actors import can_see_all, require
from tenants.queries.policy import groups_with_members, rules
from web.paging import page_of


@require_safe
def policy(request: Any) -> HttpResponse:
    require(request.user, can_see_all)
    context = {"rules": rules().values(), "page": page_of(groups_with_members(), request)}
    return render(request, "tenants/policy.html", context)
