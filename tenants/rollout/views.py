import uuid
from functools import partial
from typing import Any

from django.conf import settings
from django.http import HttpResponse
from django.shortcuts import get_object_or_404, render
from django.urls import reverse
from django.views.decorators.http import require_safe

from audit.actors import can_see_all, require
from tenants.forms.credentials import IssueForm, ReplaceForm
from tenants.permissions import can_administer, can_operate
from tenants.rollout import actions, queries
from tenants.rollout.models import GatewayCredential, Replica
from web.forms import ReasonForm, action_page, posted, show_once


@require_safe
def gateways(request: Any) -> HttpResponse:
    require(request.user, can_see_all)
    newest = queries.newest_version()
    replicas = Replica.objects.select_related("credential").order_by("-retired_at", "name")[:200]
    context = {
        "newest": newest,
        "replicas": [(replica, queries.replica_state(replica, newest)) for replica in replicas],
        "credentials": GatewayCredential.objects.select_related("owner").order_by("-revoked_at", "-created_at")[:100],
        "divergence": queries.open_divergences().select_related("replica").first(),
    }
    return render(request, "rollout/gateways.html", context)


def retire_replica(request: Any, name: str) -> HttpResponse:
    require(request.user, can_operate)
    replica = get_object_or_404(Replica, name=name)
    return action_page(
        request,
        ReasonForm(posted(request)),
        partial(actions.retire_replica, replica, actor=request.user),
        then=reverse("rollout:gateways"),
        done=f"{replica} is retired.",
        title=f"Retire the replica {replica}",
        intro="Changes will go live without its confirmation. Be sure that it has stopped and that its state folder "
        "is deleted: a replica that is only cut off serves its old config, revoked keys included, until that expires.",
        submit="Retire replica",
        danger=True,
    )


def issue_credential(request: Any) -> HttpResponse:
    require(request.user, can_operate)
    return action_page(
        request,
        IssueForm(posted(request)),
        partial(actions.issue_gateway_credential, actor=request.user),
        then=partial(_show_token, request),
        title="Issue a gateway token",
        intro="Gateways fetch their config and report their state with it. Replicas may share one.",
        submit="Issue token",
        back=reverse("rollout:gateways"),
    )


def replace_credential(request: Any, pk: uuid.UUID) -> HttpResponse:
    require(request.user, can_operate)
    credential = get_object_or_404(GatewayCredential, pk=pk)
    return action_page(
        request,
        ReplaceForm(posted(request)),
        partial(actions.replace_gateway_credential, credential, actor=request.user),
        then=partial(_show_token, request),
        title=f"Replace the gateway token “{credential}”",
        intro="Both tokens work until the grace period ends. Restart each replica with the new one before then.",
        submit="Replace token",
        back=reverse("rollout:gateways"),
    )


def revoke_credential(request: Any, pk: uuid.UUID) -> HttpResponse:
    require(request.user, can_administer)
    credential = get_object_or_404(GatewayCredential, pk=pk)
    return action_page(
        request,
        ReasonForm(posted(request)),
        partial(actions.revoke_gateway_credential, credential, actor=request.user),
        then=reverse("rollout:gateways"),
        done=f"The token {credential} is revoked.",
        title=f"Revoke the gateway token “{credential}”",
        intro="Replicas that use it get no more config, and serve what they hold until it expires.",
        submit="Revoke token",
        danger=True,
    )


def _show_token(request: Any, result: tuple[GatewayCredential, str]) -> HttpResponse:
    credential, secret = result
    return show_once(
        request,
        secret,
        title=f"Gateway token {credential}",
        back=reverse("rollout:gateways"),
        example=f"SALTERN_PORTAL_URL={settings.PORTAL_URL}\nSALTERN_GATEWAY_TOKEN={secret}",
    )
