import json
import shlex
import uuid
from functools import partial
from typing import Any

from django.http import HttpResponse
from django.shortcuts import get_object_or_404, render
from django.urls import reverse
from django.views.decorators.http import require_safe

from audit.actors import require
from gateway.contract import ROUTES
from tenants import permissions
from tenants.actions import keys as actions
from tenants.forms.credentials import KeyForm, ReplaceForm
from tenants.models import Key, Tenant
from tenants.queries.register import keys_for, tenant_for
from tenants.rollout.queries import Fleet, gateway_url
from web.forms import ReasonForm, action_page, posted, show_once
from web.paging import page_of


@require_safe
def keys(request: Any, slug: str) -> HttpResponse:
    tenant, fleet = tenant_for(request.user, slug), Fleet.now()
    page = page_of(keys_for(request.user).filter(tenant=tenant).order_by("-revoked_at", "-created_at"), request)
    rows = [(key, fleet.rollout(key.config_version)) for key in page.rows]
    context = {
        "tenant": tenant,
        "page": page,
        "rows": rows,
        "rolling_out": any(rollout.waiting_for for _, rollout in rows),
        "can_issue": permissions.can_issue_keys(request.user, tenant) and tenant.is_approved,
        "can_revoke": permissions.can_manage(request.user, tenant),
    }
    return render(request, "tenants/keys.html", context)


def issue(request: Any, slug: str) -> HttpResponse:
    tenant = tenant_for(request.user, slug)
    require(request.user, permissions.can_issue_keys, tenant)
    return action_page(
        request,
        KeyForm(posted(request), tenant),
        partial(actions.issue_key, tenant, actor=request.user),
        then=partial(_show_key, request),
        template="tenants/key_form.html",
        title=f"Issue a key for {tenant.name}",
        intro="You will see the key once. Saltern keeps only its digest.",
        submit="Issue key",
        back=_keys_url(tenant),
    )


def replace(request: Any, pk: uuid.UUID) -> HttpResponse:
    key = get_object_or_404(keys_for(request.user), pk=pk)
    require(request.user, permissions.can_issue_keys, key.tenant)
    return action_page(
        request,
        ReplaceForm(posted(request)),
        partial(actions.replace_key, key, actor=request.user),
        then=partial(_show_key, request),
        title=f"Replace the key “{key}”",
        intro="The new key takes over its models, limits and spend.",
        submit="Replace key",
        back=_keys_url(key.tenant),
    )


def revoke(request: Any, pk: uuid.UUID) -> HttpResponse:
    key = get_object_or_404(keys_for(request.user), pk=pk)
    require(request.user, permissions.can_revoke_key, key)
    return action_page(
        request,
        ReasonForm(posted(request)),
        partial(actions.revoke_key, key, actor=request.user),
        then=_keys_url(key.tenant),
        done=f"The key {key} is revoked.",
        title=f"Revoke the key “{key}”",
        intro=f"Whatever uses this key of {key.tenant.name} stops working. This cannot be undone.",
        submit="Revoke key",
        danger=True,
    )


def _keys_url(tenant: Tenant) -> str:
    return reverse("tenants:keys", args=[tenant.slug])


def _show_key(request: Any, result: tuple[Key, str]) -> HttpResponse:
    key, secret = result
    models = [model for model in key.tenant.allowlist.all() if not key.only_models or model.name in key.only_models]
    command = f"curl {gateway_url()}/v1/models \\\n  -H 'Authorization: Bearer {secret}'"
    if chat := next((model for model in models if "chat" in model.open_routes), None):
        body = json.dumps({"model": chat.name, "messages": [{"role": "user", "content": "Hello"}]})
        command = command.replace("/v1/models", ROUTES["chat"])
        command += f" \\\n  -H 'Content-Type: application/json' -d {shlex.quote(body)}"
    note = "" if key.tenant.status == "live" else f"It will work once {key.tenant.name} is live."
    return show_once(request, secret, title=f"Key {key}", back=_keys_url(key.tenant), example=command, note=note)
