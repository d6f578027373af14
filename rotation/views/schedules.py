import uuid
from functools import partial
from typing import Any

from django.core.exceptions import ValidationError
from django.http import HttpResponse
from django.shortcuts import get_object_or_404, render
from django.urls import reverse
from django.utils import timezone
from django.views.decorators.http import require_safe

from audit.actors import can_see_all, require
from rotation import forms
from rotation.actions import schedules as actions
from rotation.models import Schedule
from rotation.queries import schedules as queries
from rotation.queries.outlook import outlook_of
from tenants.permissions import can_secure
from tenants.queries.register import tenant_for
from web.forms import ReasonForm, action_page, posted
from web.paging import page_of
from web.times import stamp


@require_safe
def schedules(request: Any) -> HttpResponse:
    require(request.user, can_see_all)
    context = {
        "defaults": queries.defaults().values(),
        "page": page_of(queries.overrides(), request),
        "freezes": queries.current_freezes()[:200],
        "now": timezone.now(),
    }
    return render(request, "rotation/schedules.html", context)


@require_safe
def choose_override(request: Any) -> HttpResponse:
    require(request.user, can_secure)
    return action_page(
        request,
        forms.OverrideForm(request.GET or None),
        Schedule,
        then=Schedule.get_absolute_url,
        template="rotation/override.html",
        title="Override a schedule",
        intro="A tenant's own schedule comes before its group's, and that before the default of its sensitivity.",
    )


def schedule(request: Any, level: str, name: str) -> HttpResponse:
    """A POST with `preview` shows the next runs and saves nothing."""
    require(request.user, can_secure)
    target = queries.schedule_at(level, name)
    initial, previewing = _starting_point(target), "preview" in request.POST
    rule = forms.RuleForm(posted(request) or initial, target, initial)
    typed = {**request.POST.dict(), "window_days": request.POST.getlist("window_days")}
    return action_page(
        request,
        forms.ScheduleForm(None if previewing else posted(request), target, typed if previewing else initial),
        partial(actions.set_schedule, target, actor=request.user),
        then=_home_of(target),
        done=f"The {target} is saved.",
        template="rotation/schedule.html",
        title=str(target),
        schedule=target,
        **_preview(target, rule),
    )


def remove_schedule(request: Any, level: str, name: str) -> HttpResponse:
    require(request.user, can_secure)
    target = queries.schedule_at(level, name)
    return action_page(
        request,
        ReasonForm(posted(request)),
        partial(actions.remove_schedule, target, actor=request.user),
        then=_home_of(target),
        done=f"The {target} is removed.",
        title=f"Remove the {target}",
        intro="The built-in default applies again." if target.sensitivity else "The next wider schedule applies again.",
        submit="Remove schedule",
    )


def add_freeze(request: Any) -> HttpResponse:
    require(request.user, can_secure)
    return action_page(
        request,
        forms.FreezeForm(posted(request), initial={"tenant": request.GET.get("tenant")}),
        partial(actions.add_freeze, actor=request.user),
        then=reverse("rotation:schedules"),
        done="The freeze is added.",
        title="Add a change freeze",
        intro="Routine rotations wait until it ends, or go before it if the salt would grow too old. Emergencies, "
        "first salts and changes of sharing or sensitivity do not wait.",
        submit="Add freeze",
    )


def lift_freeze(request: Any, pk: uuid.UUID) -> HttpResponse:
    require(request.user, can_secure)
    freeze = get_object_or_404(queries.current_freezes(), pk=pk)
    return action_page(
        request,
        ReasonForm(posted(request)),
        partial(actions.lift_freeze, freeze, actor=request.user),
        then=reverse("rotation:schedules"),
        done="The freeze is lifted.",
        title=f"Lift the freeze “{freeze}”",
        intro="Rotations that it held back start in their next window.",
        submit="Lift freeze",
    )


def add_one_off(request: Any, slug: str) -> HttpResponse:
    tenant = tenant_for(request.user, slug)
    require(request.user, can_secure)
    return action_page(
        request,
        forms.OneOffForm(posted(request)),
        partial(actions.add_one_off, tenant, actor=request.user),
        then=reverse("rotation:tenant", args=[slug]),
        done="The rotation is planned.",
        title=f"Plan a one-off rotation for {tenant.name}",
        intro="It need not be inside the maintenance window, and the owner cannot postpone it.",
        submit="Plan rotation",
    )


def cancel_one_off(request: Any, pk: uuid.UUID) -> HttpResponse:
    one_off = get_object_or_404(queries.one_offs_for(request.user), pk=pk)
    require(request.user, can_secure)
    return action_page(
        request,
        ReasonForm(posted(request)),
        partial(actions.cancel_one_off, one_off, actor=request.user),
        then=reverse("rotation:tenant", args=[one_off.tenant.slug]),
        done="The one-off rotation is cancelled.",
        title=f"Cancel the rotation of {one_off.tenant.name} at {stamp(one_off.at)}",
        submit="Call it off",
    )


def postpone(request: Any, slug: str) -> HttpResponse:
    tenant = tenant_for(request.user, slug)
    require(request.user, actions.can_postpone, tenant)
    plan = outlook_of(tenant).plan
    limit = f" It can wait until {stamp(plan.deadline)} at most." if plan and plan.deadline else ""
    return action_page(
        request,
        forms.PostponeForm(posted(request), initial={"until": plan and plan.run_at}),
        partial(actions.postpone, tenant, actor=request.user),
        then=reverse("rotation:tenant", args=[slug]),
        done="The rotation is postponed.",
        title=f"Postpone the next rotation of {tenant.name}",
        intro=f"It then runs in the first maintenance window after the time that you give.{limit}",
        submit="Postpone",
    )


def _starting_point(target: Schedule) -> dict[str, Any]:
    """A new override starts as a copy of the schedule that it takes the place of."""
    if target.pk or target.sensitivity:
        return target.rule
    tenant = queries.governed_by(target).first()
    inherited = queries.Rulebook([tenant]).schedule(tenant) if tenant else Schedule(every_days=30)
    return inherited.rule | {"max_age_days": None}


def _preview(target: Schedule, rule: forms.RuleForm) -> dict[str, Any]:
    if not rule.is_valid():
        return {"problems": [f"{field.label}: {problem}" for field in rule for problem in field.errors]}
    try:
        return {"runs": actions.preview(target, **rule.cleaned_data), "zone": rule.cleaned_data["time_zone"]}
    except ValidationError as error:
        return {"problems": error.messages}


def _home_of(target: Schedule) -> str:
    return reverse("rotation:tenant", args=[target.name]) if target.tenant else reverse("rotation:schedules")
