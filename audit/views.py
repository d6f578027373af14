from typing import Any

from django.core.exceptions import ValidationError
from django.http import HttpResponse, HttpResponseBase
from django.shortcuts import get_object_or_404, render
from django.utils import timezone
from django.views.decorators.http import require_safe

from audit import queries, signing, verification
from audit.actors import can_see_all, require
from audit.api import CheckpointInput
from audit.filters import ChangeFilter
from audit.models import RECONCILED, ChangeRecord, Checkpoint
from gateway.vault import VaultError
from web.forms import form_for, posted
from web.paging import page_of
from web.spreadsheets import csv_download
from web.views import page_view


@page_view("audit/changes.html")
def changes(request: Any) -> dict[str, Any]:
    filters = ChangeFilter(request.GET, queries.changes_for(request.user))
    page = page_of(filters.qs, request)
    rows = [(change, queries.differences_in(request.user, change)) for change in page.rows]
    return {"filters": filters.form, "page": page, "rows": rows}


@page_view("audit/change.html")
def change(request: Any, number: int) -> dict[str, Any]:
    found = get_object_or_404(queries.changes_for(request.user), number=number)
    differences = queries.differences_in(request.user, found)
    return {"change": found, "differences": differences}


@require_safe
def export(request: Any) -> HttpResponseBase:
    filters = ChangeFilter(request.GET, queries.changes_for(request.user))
    if not filters.is_valid():
        return changes(request)
    return csv_download("changes.csv", *queries.export_rows(request.user, filters.qs))


@page_view("audit/_verdict.html", permission=can_see_all)
def state(request: Any) -> dict[str, Any]:
    """Fetched by the Changes page once it has loaded, so that a slow Vault does not hold the page up."""
    return {**vars(verification.state()), "brief": True}


def chain(request: Any) -> HttpResponse:
    require(request.user, can_see_all)
    form, verdict = form_for(CheckpointInput, posted(request)), None
    if form.is_valid():
        checkpoint = form.cleaned_data["checkpoint"]
        try:
            verdict = verification.verify_against(checkpoint) if checkpoint else verification.verify()
        except ValidationError as error:
            form.add_error("checkpoint", error.messages)
    context = {
        **vars(verification.State(verdict, timezone.now()) if verdict else verification.state()),
        "form": form,
        "page": page_of(Checkpoint.objects.all(), request, size=20),
        "restores": ChangeRecord.objects.filter(action=RECONCILED)[:3],
    }
    try:
        context["keys"] = signing.public_keys()
    except VaultError as error:
        context["key_problem"] = str(error)
    return render(request, "audit/chain.html", context, status=400 if form.errors else 200)
