from functools import partial
from typing import Any

from django.forms import model_to_dict
from django.http import Http404, HttpResponse
from django.shortcuts import render
from django.urls import reverse
from django.views.decorators.http import require_safe

from audit.actors import can_see_all, require
from tenants.actions import policy as actions
from tenants.forms.policy import GroupForm, RuleForm
from tenants.permissions import can_administer, can_secure
from tenants.queries.policy import groups_with_members, rules
from web.forms import action_page, posted
from web.paging import page_of


@require_safe
def policy(request: Any) -> HttpResponse:
    require(request.user, can_see_all)
    context = {"rules": rules().values(), "page": page_of(groups_with_members(), request)}
    return render(request, "tenants/policy.html", context)


def change_rule(request: Any, sensitivity: str) -> HttpResponse:
    require(request.user, can_secure)
    if (rule := rules().get(sensitivity)) is None:
        raise Http404
    return action_page(
        request,
        RuleForm(posted(request), initial=model_to_dict(rule)),
        partial(actions.change_rule, sensitivity, actor=request.user),
        then=reverse("tenants:policy"),
        done="The policy is saved.",
        title=f"Policy for {sensitivity} tenants",
        intro="Requests that break the policy are refused, and cannot be signed if they are already waiting.",
        submit="Save policy",
    )


def create_group(request: Any) -> HttpResponse:
    require(request.user, can_administer)
    return action_page(
        request,
        GroupForm(posted(request)),
        partial(actions.create_group, actor=request.user),
        then=reverse("tenants:policy"),
        done="The group is created. To add a tenant, change that tenant's cache scope.",
        title="Create a sharing group",
        intro="Members of a group share one salt. They reuse each other's cache, and can learn each other's prompts.",
        submit="Create group",
    )
