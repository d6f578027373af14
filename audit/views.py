from collections.abc import Sequence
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
from audit.models import BY_PEOPLE, RECONCILED, ChangeRecord, Checkpoint
from gateway.vault import VaultError
from web.forms import form_for, posted
from web.paging import page_of
from web.spreadsheets import csv_download
from web.views import page_view

MIN_FOLDED = 4
TABS = {"people": "What people did", "saltern": "What Saltern did on its own", "all": "Every record"}


@page_view("audit/changes.html")
def changes(request: Any) -> dict[str, Any]:
    viewer, visible = request.user, queries.changes_for(request.user)
    filters = ChangeFilter(request.GET, visible, request=request)
    found, form = filters.qs, filters.form
    by = form.cleaned_data.get("by")
    # The tabs set this one. The form drops it, so that what someone looks for is not hidden on another tab.
    del form.fields["by"]
    if not by:
        by = "people" if not form.has_changed() and visible.filter(BY_PEOPLE).exists() else "all"
        found = filters.made_by(found, "by", by)
    page = page_of(found, request)
    steps = {} if by == "all" else queries.steps_of(viewer, page.rows)
    groups = _folded(page.rows) if by == "people" and not form.cleaned_data.get("request_id") else _apart(page.rows)
    rows = [(first, queries.differences_in(viewer, first), steps.get(first.number), rest) for first, *rest in groups]
    return {"filters": form, "tabs": TABS, "by": by, "page": page, "rows": rows}


def _folded(changes: Sequence[ChangeRecord]) -> list[list[ChangeRecord]]:
    """What one request did to many things alike is one row."""
    groups: dict[object, list[ChangeRecord]] = {}
    for change in changes:
        groups.setdefault((change.request_id or change.number, change.action), []).append(change)
    rows = [part for group in groups.values() for part in ([group] if len(group) >= MIN_FOLDED else _apart(group))]
    return sorted(rows, key=lambda row: changes.index(row[0]))


def _apart(changes: Sequence[ChangeRecord]) -> list[list[ChangeRecord]]:
    return [[change] for change in changes]


@page_view("audit/change.html")
def change(request: Any, number: int) -> dict[str, Any]:
    visible = queries.changes_for(request.user)
    found = get_object_or_404(visible, number=number)
    return {
        "change": found,
        "differences": queries.differences_in(request.user, found),
        "cause": found.cause and visible.filter(number=found.cause).first(),
        "steps": queries.steps_of(request.user, [found]).get(number),
    }


@require_safe
def export(request: Any) -> HttpResponseBase:
    filters = ChangeFilter(request.GET, queries.changes_for(request.user), request=request)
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
