from typing import Any

from django import forms
from django.http import HttpResponse
from django.shortcuts import redirect, render
from django.utils import timezone
from django.views.decorators.http import require_safe

from audit.actors import can_see_all, require
from rotation.models import Schedule
from rotation.operations.rotations import tenant_field
from rotation.queries import schedules as queries
from tenants.models import SharingGroup
from tenants.permissions import can_secure
from web.api import Input
from web.forms import form_for
from web.paging import page_of
from web.views import page_view


@page_view("rotation/schedules.html", permission=can_see_all)
def schedules(request: Any) -> dict[str, Any]:
    return {
        "defaults": queries.defaults().values(),
        "page": page_of(queries.overrides(), request),
        "freezes": queries.current_freezes()[:200],
        "now": timezone.now(),
    }


class Override(Input):
    tenant = tenant_field(label="Tenant slug")


@require_safe
def choose_override(request: Any) -> HttpResponse:
    require(request.user, can_secure)
    form = form_for(Override, request.GET or None)
    groups = SharingGroup.objects.all()
    form.fields["group"] = forms.ModelChoiceField(
        groups, required=False, label="Or a sharing group", empty_label="None"
    )
    if form.is_valid():
        if bool(form.cleaned_data["tenant"]) != bool(form.cleaned_data["group"]):
            return redirect(Schedule(**form.cleaned_data))
        form.add_error(None, "Name either a tenant or a group.")
    context = {
        "form": form,
        "title": "Override a schedule",
        "intro": "A tenant's own schedule comes before its group's, and that before the default of its sensitivity.",
    }
    return render(request, "rotation/override.html", context, status=400 if form.is_bound else 200)
