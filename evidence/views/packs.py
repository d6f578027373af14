from functools import partial
from typing import Any

from django.conf import settings
from django.contrib import messages
from django.http import HttpResponse, HttpResponseBase
from django.shortcuts import get_object_or_404, redirect, render
from django.urls import reverse
from django.views.decorators.http import require_safe

from audit import signing
from audit.actors import require
from audit.errors import Conflict
from evidence import queries, storage
from evidence.actions.packs import remove_pack, request_pack
from evidence.forms import PackForm
from evidence.models import Pack
from evidence.permissions import can_remove, can_request_any
from gateway.vault import VaultError
from web.forms import ReasonForm, action_page, posted
from web.paging import page_of


@require_safe
def packs(request: Any) -> HttpResponse:
    page = page_of(queries.packs_for(request.user), request)
    context = {
        "page": page,
        "moving": any(pack.is_unfinished for pack in page.rows),
        "can_request": can_request_any(request.user),
        "retention": settings.PACK_RETENTION_DAYS,
    }
    return render(request, "evidence/packs.html", context)


def new(request: Any) -> HttpResponse:
    require(request.user, can_request_any)

    def perform(tenant: str, **period: Any) -> Pack:
        return request_pack(actor=request.user, tenant=queries.tenant_named(request.user, tenant), **period)

    return action_page(
        request,
        PackForm(posted(request), request.user),
        perform,
        then=Pack.get_absolute_url,
        back=reverse("evidence:packs"),
        title="New evidence pack",
        intro=f"What happened on these days ({settings.TIME_ZONE}), how things stand now, and the gaps in both.",
        submit="Build the pack",
    )


@require_safe
def pack(request: Any, pk: Any) -> HttpResponse:
    found = get_object_or_404(queries.packs_for(request.user), pk=pk)
    removable = can_remove(request.user, found) and (found.is_unfinished or found.is_available)
    return render(request, "evidence/pack.html", {"pack": found, "can_remove": removable})


@require_safe
def download(request: Any, pk: Any) -> HttpResponseBase:
    found = get_object_or_404(queries.packs_for(request.user), pk=pk)
    try:
        return storage.download(found)
    except Conflict as error:
        messages.warning(request, error.messages[0])
        return redirect(found)


def remove(request: Any, pk: Any) -> HttpResponse:
    found = get_object_or_404(queries.packs_for(request.user), pk=pk)
    require(request.user, can_remove, found)
    return action_page(
        request,
        ReasonForm(posted(request)),
        partial(remove_pack, found, actor=request.user),
        then=found.get_absolute_url(),
        done="The pack is removed.",
        title=f"Remove {found}",
        intro="Its file is deleted. Copies that were downloaded still verify.",
        submit="Remove",
        danger=True,
    )


@require_safe
def public_key(request: Any) -> HttpResponse:
    try:
        pem = signing.public_keys()[0].pem
    except VaultError as error:
        messages.warning(request, f"The public key could not be read. {error}")
        return redirect("evidence:packs")
    attachment = {"Content-Disposition": 'attachment; filename="saltern.pem"'}
    return HttpResponse(pem, content_type="application/x-pem-file", headers=attachment)
