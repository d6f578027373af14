import re
from dataclasses import replace
from typing import Any

from django import forms
from django.contrib import messages
from django.http import HttpResponse, HttpResponseBase
from django.shortcuts import redirect, render
from django.views.decorators.debug import sensitive_post_parameters
from django.views.decorators.http import require_http_methods, require_POST, require_safe
from rest_framework import serializers

from audit.actors import require
from audit.errors import Conflict
from tenants import permissions
from tenants.api.imports import FileOptions
from tenants.filters import TenantFilter
from tenants.imports import exporting, previews
from tenants.imports.applying import import_table
from tenants.imports.files import read_file
from tenants.imports.mapping import CHOICES, columns_of
from tenants.imports.planning import MAX_PROBLEMS, ImportPlan, Outcome, Step, plan_import
from tenants.imports.previews import UploadedFile
from tenants.imports.sheets import MAX_BYTES, MAX_ROWS, BadFile
from tenants.imports.table import Table, read_table
from tenants.models import Tenant
from tenants.queries.register import tenants_for
from web.api import Input, reason_field
from web.forms import form_for, posted

#: A preview lists this many rows. Changes come first, so every change to an approved tenant is among them.
SHOWN_ROWS = 500
KEPT = r"\A[a-z0-9]{32}\Z"


class Upload(FileOptions):
    file = serializers.FileField(
        label="Spreadsheet",
        allow_empty_file=True,
        help_text=f"CSV or Excel (.xlsx), up to {MAX_BYTES >> 20} MB and {MAX_ROWS:,} rows.",
    )


class Confirmation(Input):
    kept = serializers.RegexField(KEPT, style={"widget": forms.HiddenInput})
    previewed = serializers.CharField(max_length=64, style={"widget": forms.HiddenInput})
    reason = reason_field("Kept in the change records.", optional=True)


@sensitive_post_parameters("sealed")
@require_http_methods(["GET", "HEAD", "POST"])
def upload(request: Any) -> HttpResponse:
    """Preview a new file, or the last one again with the columns that the person chose."""
    require(request.user, permissions.can_operate)
    if "sealed" in request.POST:
        return _read_again(request)
    form = form_for(Upload, posted(request), files=request.FILES or None)
    if not form.is_valid():
        return render(request, "imports/upload.html", {"form": form}, status=400 if form.is_bound else 200)
    options = dict(form.cleaned_data)
    file, keep_models = options.pop("file"), options.pop("keep_models")
    return _read(request, UploadedFile(file.name, file.read(MAX_BYTES + 1), options, keep_models), form=form)


@sensitive_post_parameters("sealed")
@require_POST
def confirm(request: Any) -> HttpResponse:
    require(request.user, permissions.can_operate)
    form = form_for(Confirmation, request.POST)
    form.is_valid()
    given, sealed = form.cleaned_data, request.POST.get("sealed", "")
    table = previews.fetch(given["kept"], request.user) if {"kept", "previewed"} <= given.keys() else None
    if table is None:
        return _expired(request)
    previewed = {letter: name for letter, name in table.fields_by_letter.items() if name in CHOICES}
    if sealed and {letter: name for letter, name in _chosen(request).items() if name} != previewed:
        return _read_again(request, "You changed the columns, so nothing was imported yet. This is the new preview.")
    if form.errors:
        return _preview_again(request, table, given, str(form.errors["reason"][0]), 400)
    try:
        plan = import_table(table, actor=request.user, reason=given["reason"], previewed=given["previewed"])
    except Conflict as error:
        return _preview_again(request, table, given, error.messages[0], error.status)
    previews.discard(given["kept"])
    if plan.problems:
        return _problems(request, plan)
    if previews.unseal(sealed, request.user):
        previews.discard(sealed)
    waiting = any(step.waiting for step in plan.steps)
    waits = " New tenants and widening changes now wait for approval." if waiting else ""
    messages.success(request, f"Imported: {plan.summary}.{waits}")
    return redirect(plan.filed or "tenants:tenants")


@require_safe
def export(request: Any) -> HttpResponseBase:
    kind, filters = request.GET.get("format") or "csv", TenantFilter(request.GET, tenants_for(request.user))
    if not (kind in exporting.DOWNLOADS and filters.is_valid()):
        messages.warning(request, "Nothing was exported, because the address has a filter or format that is unknown.")
        return redirect("tenants:tenants")
    return exporting.export(request.user, filters.qs, kind)


@require_safe
def template(request: Any) -> HttpResponseBase:
    require(request.user, permissions.can_operate)
    return exporting.export(request.user, Tenant.objects.none(), "xlsx")


def _chosen(request: Any) -> dict[str, str]:
    fields = request.POST.items()
    return {name.removeprefix("column-"): value for name, value in fields if name.startswith("column-")}


def _expired(request: Any) -> HttpResponse:
    messages.warning(request, "That preview has been imported already, or has expired. Choose the file again.")
    return redirect("tenants:import")


def _read_again(request: Any, refusal: str = "", status: int = 200) -> HttpResponse:
    if (file := previews.unseal(request.POST["sealed"], request.user)) is None:
        return _expired(request)
    # An earlier preview must not stay importable beside this one.
    if re.fullmatch(KEPT, kept := request.POST.get("kept", "")) and previews.fetch(kept, request.user):
        previews.discard(kept)
    return _read(request, file, refusal=refusal, status=status)


def _read(
    request: Any, file: UploadedFile, *, form: forms.Form | None = None, refusal: str = "", status: int = 200
) -> HttpResponse:
    try:
        sheet = read_file(file.content, **file.options)
        chosen = {f"${letter}": name for letter, name in _chosen(request).items()}
        table = read_table(sheet, chosen, keep_models=file.keep_models)
    except BadFile as error:
        return _problems(request, ImportPlan(Table(), problems=[error.problem]), form, error.status)
    plan, columns = plan_import(table, actor=request.user), columns_of(sheet, table)
    # A column that clashes with another is not read, but its choice stays for the person to correct.
    columns = [replace(column, field=_chosen(request).get(column.letter, column.field)) for column in columns]
    mapping = {
        "sealed": request.POST.get("sealed") or previews.seal(file, request.user),
        "columns": columns,
        "choices": CHOICES,
        "imported": sum(bool(column.field) for column in columns),
        "needs_a_look": bool(table.ignored_columns or plan.problems),
    }
    if plan.problems:
        return _problems(request, plan, form, mapping=mapping)
    kept = previews.keep(table, request.user) if any(step.writes for step in plan.steps) else ""
    given = {"kept": kept, "reason": request.POST.get("reason", f"Imported from {file.name}.")}
    return _preview(request, plan, given, refusal, status, mapping)


def _preview_again(request: Any, table: Table, given: dict[str, str], refusal: str, status: int) -> HttpResponse:
    if "sealed" in request.POST:
        return _read_again(request, refusal, status)
    return _preview(request, plan_import(table, actor=request.user), given, refusal, status)


def _problems(
    request: Any, plan: ImportPlan, form: forms.Form | None = None, status: int = 400, mapping: Any = None
) -> HttpResponse:
    context = {
        "form": form or form_for(Upload, None),
        "problems": plan.problems[:MAX_PROBLEMS],
        "more": len(plan.problems) > MAX_PROBLEMS,
        "notes": plan.table.notes,
        "mapping": mapping,
    }
    return render(request, "imports/upload.html", context, status=status)


def _preview(
    request: Any, plan: ImportPlan, given: dict[str, str], refusal: str, status: int, mapping: Any = None
) -> HttpResponse:
    if plan.problems:
        return _problems(request, plan)
    steps = [step for step in plan.steps if step.outcome != Outcome.UNCHANGED or step.notes]
    steps.sort(key=lambda step: (not (step.writes and step.is_approved), step.outcome != Outcome.CHANGED))
    context = {
        "plan": plan,
        "writes": any(step.writes for step in steps),
        "rows": [(step, _changes(step)) for step in steps[:SHOWN_ROWS]],
        "losing_models": [step.slug for step in steps if "models" in step.at_once.get("after", {})],
        "not_shown": max(len(steps) - SHOWN_ROWS, 0),
        "form": form_for(Confirmation, None, initial={**given, "previewed": plan.digest}),
        "refusal": refusal,
        "mapping": mapping,
    }
    return render(request, "imports/preview.html", context, status=status)


def _changes(step: Step) -> list[dict[str, Any]]:
    return [
        {"field": name, "before": changes["before"].get(name), "after": after, "waits": changes is step.waiting}
        for changes in (step.at_once, step.waiting)
        for name, after in changes.get("after", {}).items()
    ]
