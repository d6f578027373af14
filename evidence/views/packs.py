from typing import Any

from django.conf import settings
from django.contrib import messages
from django.http import HttpResponse, HttpResponseBase
from django.shortcuts import get_object_or_404, redirect
from django.views.decorators.http import require_safe

from audit import signing
from audit.errors import Conflict
from evidence import queries, storage
from evidence.permissions import can_remove, can_request_any
from gateway.vault import VaultError
from web.paging import page_of
from web.views import page_view


@page_view("evidence/packs.html")
def packs(request: Any) -> dict[str, Any]:
    page = page_of(queries.packs_for(request.user), request)
    return {
        "page": page,
        "moving": any(pack.is_unfinished for pack in page.rows),
        "can_request": can_request_any(request.user),
        "retention": settings.PACK_RETENTION_DAYS,
    }


@page_view("evidence/pack.html")
def pack(request: Any, pk: Any) -> dict[str, Any]:
    found = get_object_or_404(queries.packs_for(request.user), pk=pk)
    removable = can_remove(request.user, found) and (found.is_unfinished or found.is_available)
    return {"pack": found, "can_remove": removable}


@require_safe
def download(request: Any, pk: Any) -> HttpResponseBase:
    found = get_object_or_404(queries.packs_for(request.user), pk=pk)
    try:
        return storage.download(found)
    except Conflict as error:
        messages.warning(request, error.messages[0])
        return redirect(found)


@require_safe
def public_key(request: Any) -> HttpResponse:
    try:
        pem = signing.public_keys()[0].pem
    except VaultError as error:
        messages.warning(request, f"The public key could not be read. {error}")
        return redirect("evidence:packs")
    attachment = {"Content-Disposition": 'attachment; filename="saltern.pem"'}
    return HttpResponse(pem, content_type="application/x-pem-file", headers=attachment)
