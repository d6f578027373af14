from functools import partial
from typing import Any

from django.contrib import messages
from django.db.models import Count, Q
from django.forms import model_to_dict
from django.http import HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.urls import reverse
from django.utils import timezone
from django.views.decorators.debug import sensitive_post_parameters
from django.views.decorators.http import require_POST, require_safe

from audit.actors import can_see_all, require
from tenants.actions import servers as actions
from tenants.forms.servers import ModelForm, ReconnectForm, RegisterForm, SettingsForm
from tenants.models import ServedModel, Server
from tenants.models.register import APPROVED
from tenants.permissions import can_operate
from web.forms import ReasonForm, action_page, posted
from web.paging import page_of


@require_safe
def servers(request: Any) -> HttpResponse:
    require(request.user, can_see_all)
    found = Server.objects.select_related("dedicated_to").prefetch_related("served_models", "endpoints")
    return render(request, "tenants/servers.html", {"page": page_of(found.order_by("-retired_at", "name"), request)})


@require_safe
def server(request: Any, name: str) -> HttpResponse:
    require(request.user, can_see_all)
    found = get_object_or_404(Server, name=name)
    models = found.served_models.annotate(users=Count("tenants", filter=Q(tenants__status__in=APPROVED)))
    context = {
        "server": found,
        "models": models.order_by("name"),
        "discovering": found.discovery_due is not None
        and found.discovery_due <= timezone.now()
        and not found.retired_at,
        "can_operate": can_operate(request.user) and not found.retired_at,
    }
    return render(request, "tenants/server.html", context)


@sensitive_post_parameters("api_key")
def register(request: Any) -> HttpResponse:
    require(request.user, can_operate)
    return action_page(
        request,
        RegisterForm(posted(request)),
        partial(actions.register_server, actor=request.user),
        then=Server.get_absolute_url,
        done="The server is registered, with the models that it listed.",
        title="Register a server",
        intro="Saltern asks the vLLM server for its version and its models.",
        submit="Register server",
        back=reverse("tenants:servers"),
    )


@sensitive_post_parameters("api_key")
def reconnect(request: Any, name: str) -> HttpResponse:
    found = _operated(request, name)
    return action_page(
        request,
        ReconnectForm(posted(request), initial={"urls": found.urls}),
        partial(actions.reconnect_server, found, actor=request.user),
        then=found.get_absolute_url(),
        done="The connection is changed.",
        title=f"Change the URLs or API key of {found}",
        intro="Whatever answers at these URLs sees the prompts and salts of the server's tenants. Give the API key "
        "even if it stays the same: a stored key is never sent to a new address. To replace the key without "
        "downtime, first restart vLLM with both (--api-key OLD NEW).",
        submit="Save connection",
    )


def change(request: Any, name: str) -> HttpResponse:
    found = _operated(request, name)
    return action_page(
        request,
        SettingsForm(posted(request), initial=model_to_dict(found)),
        partial(actions.change_server, found, actor=request.user),
        then=found.get_absolute_url(),
        done="The settings are saved.",
        title=f"Settings of {found}",
        submit="Save settings",
    )


@require_POST
def discover(request: Any, name: str) -> HttpResponse:
    found = get_object_or_404(Server, pk=_operated(request, name).pk, retired_at=None)
    actions.request_discovery(found, actor=request.user)
    messages.success(request, "The worker is asking the server for its version and models.")
    return redirect(found)


def drop_previous_key(request: Any, name: str) -> HttpResponse:
    found = _operated(request, name)
    return action_page(
        request,
        ReasonForm(posted(request)),
        partial(actions.drop_previous_api_key, found, actor=request.user),
        then=found.get_absolute_url(),
        done="The former API key is no longer used.",
        title=f"Drop the former API key of {found}",
        intro="Gateways stop using the former key. Afterwards, restart vLLM with the new key alone.",
        submit="Drop former key",
    )


def retire(request: Any, name: str) -> HttpResponse:
    found = _operated(request, name)
    return action_page(
        request,
        ReasonForm(posted(request)),
        partial(actions.retire_server, found, actor=request.user),
        then=found.get_absolute_url(),
        done=f"{found} is retired.",
        title=f"Retire {found}",
        intro="Gateways forget the server, and its history stays. This cannot be undone.",
        submit="Retire server",
        danger=True,
    )


def change_model(request: Any, pk: int) -> HttpResponse:
    require(request.user, can_operate)
    model = get_object_or_404(ServedModel, pk=pk)
    return action_page(
        request,
        ModelForm(posted(request), initial=model_to_dict(model)),
        partial(actions.change_model, model, actor=request.user),
        then=model.server.get_absolute_url(),
        done="The model is saved.",
        title=f"{model.name} on {model.server}",
        intro="New prices hold from now on. Past usage keeps the price that it was served at.",
        submit="Save model",
    )


def _operated(request: Any, name: str) -> Server:
    require(request.user, can_operate)
    return get_object_or_404(Server, name=name)
