from typing import Any

from django import forms
from django.core.exceptions import ValidationError
from django.shortcuts import get_object_or_404
from django.template.defaultfilters import pluralize
from django.urls import reverse
from rest_framework import serializers

from rotation.actions import schedules as actions
from rotation.models import Freeze, Schedule
from rotation.models.schedules import WEEKDAYS
from rotation.operations.rotations import SaltOperation, tenant_field
from rotation.queries import schedules as queries
from rotation.queries.freezes import made_overdue_by
from rotation.queries.outlook import outlook_of
from tenants.permissions import can_secure
from tenants.queries.register import tenants_for
from web.api import Input, ReasonInput
from web.forms import form_for, posted
from web.operations import Operation
from web.times import stamp, zone_names


def _time(label: str) -> serializers.TimeField:
    return serializers.TimeField(label=label, required=False, allow_null=True, input_formats=["%H:%M", "%H:%M:00"])


class TimingFields(serializers.Serializer):
    every_days = serializers.IntegerField(label="Every so many days", required=False, allow_null=True)
    cron = serializers.CharField(
        label="Or by cron",
        required=False,
        allow_blank=True,
        max_length=100,
        help_text="In place of a number of days. “0 3 * * SUN#1” is 03:00 on first Sundays.",
    )
    time_zone = serializers.CharField(
        required=False,
        max_length=64,
        help_text="An IANA name. The default is UTC.",
        style={"widget": forms.Select, "help_text": ""},
    )
    window_days = serializers.ListField(
        label="Maintenance window",
        child=serializers.ChoiceField([(day, day.title()) for day in WEEKDAYS]),
        required=False,
        max_length=7,
        help_text="The days on which it opens. None means every day.",
        style={"widget": forms.CheckboxSelectMultiple({"class": "weekdays"})},
    )
    window_start = _time("Opens")
    window_end = _time("Closes")
    max_age_days = serializers.IntegerField(label="Maximum age in days", required=False, allow_null=True)


class PreviewInput(Input, TimingFields):
    pass


class ScheduleInput(ReasonInput, TimingFields):
    pass


class FreezeFields(serializers.Serializer):
    name = serializers.CharField(max_length=100, help_text="The people of every tenant that it covers can read this.")
    starts_at = serializers.DateTimeField(label="From")
    ends_at = serializers.DateTimeField(label="Until")
    tenant = tenant_field(allow_null=True, help_text="A slug. Without one, it covers everyone.")


class FreezeInput(ReasonInput, FreezeFields):
    pass


class OneOffInput(ReasonInput):
    at = serializers.DateTimeField(label="Rotate at")


class PostponeInput(ReasonInput):
    until = serializers.DateTimeField(label="Not before")


class ScheduleOperation(Operation):
    permission = can_secure

    def find(self, url: dict[str, Any]) -> Schedule:
        return queries.schedule_at(**url)

    def back_url(self) -> str:
        tenant = self.subject.tenant
        return reverse("rotation:tenant", args=[tenant.slug]) if tenant else reverse("rotation:schedules")

    def next_url(self, result: Any) -> str:
        return self.back_url()


class PreviewSchedule(ScheduleOperation):
    """The next five runs of a schedule, or why it would be refused. Nothing is saved."""

    input = PreviewInput

    def perform(self, **values: Any) -> dict[str, Any]:
        return {"runs": actions.preview(self.subject, **values)}


class SetSchedule(ScheduleOperation):
    """Replace the whole schedule of a `sensitivity`, `tenant` or `group`."""

    action = actions.set_schedule
    input = ScheduleInput
    title, done = "{subject}", "The {subject} is saved."
    template = "rotation/schedule.html"

    def prepare_form(self, form: forms.Form) -> None:
        """A POST with `preview` shows what was typed and its next runs, and saves nothing."""
        form.initial, typed = _starting_point(self.subject), self.request.POST
        if not (self.subject.pk or any(form.initial[name] for name in ("cron", "window_days", "window_start"))):
            form.initial["time_zone"] = self.user.zone.key
        if "preview" in typed:
            form.is_bound, form.initial = False, {**typed.dict(), "window_days": typed.getlist("window_days")}
        form.fields["time_zone"].widget.choices = [(name, name) for name in zone_names()]
        form.fields["max_age_days"].help_text = (
            "Nothing is postponed past it. An older salt is overdue."
            if self.subject.sensitivity
            else "Leave it empty to keep that of the sensitivity, which it cannot exceed."
        )

    def page_context(self, form: forms.Form) -> dict[str, Any]:
        rule = form_for(PreviewInput, posted(self.request) or form.initial)
        return {"schedule": self.subject, **_preview(self.subject, rule)}


class RemoveSchedule(ScheduleOperation):
    """The next wider schedule applies again, or for a sensitivity the built-in one."""

    action = actions.remove_schedule
    title, submit = "Remove the {subject}", "Remove schedule"
    done = "The {subject} is removed."


class AddFreeze(Operation):
    """Routine rotations wait until the freeze ends, or go before it if the salt would grow too old. Emergencies, first
    salts and changes of sharing or sensitivity do not wait."""

    action = actions.add_freeze
    input = FreezeInput
    title, submit = "Add a change freeze", "Add freeze"
    done = "The freeze is added."
    template = "rotation/freeze.html"
    has_warned = False
    back = "rotation:schedules"

    def prepare_form(self, form: forms.Form) -> None:
        form.initial["tenant"] = self.request.GET.get("tenant")

    def clean_form(self, form: forms.Form) -> dict[str, Any]:
        """Warn once of salts that it would hold past their maximum age. Other dates are warned of anew."""
        values = {name: value for name, value in form.cleaned_data.items() if name != "reason"}
        freeze = actions.draft_freeze(**values)
        self.terms = f"{freeze.starts_at} {freeze.ends_at} {freeze.tenant_slug}"
        overdue = made_overdue_by(freeze)
        if self.request.POST.get("despite") != self.terms and (count := overdue.count()):
            names = ", ".join(tenant.name for tenant in overdue[:10]) + (" and more" if count > 10 else "")
            self.has_warned = True
            raise ValidationError(
                f"This freeze would hold the salt of {count:,} tenant{pluralize(count)} past its maximum age: "
                f"{names}. Shorten it, start it later, or add it all the same."
            )
        return form.cleaned_data

    def page_context(self, form: forms.Form) -> dict[str, Any]:
        return {"despite": self.terms if self.has_warned else ""}


class LiftFreeze(Operation):
    """End the freeze now. Rotations that it held back start in their next window."""

    action = actions.lift_freeze
    title, submit = "Lift the freeze “{subject}”", "Lift freeze"
    done = "The freeze is lifted."
    back = "rotation:schedules"

    def find(self, url: dict[str, Any]) -> Freeze:
        return get_object_or_404(queries.current_freezes(), **url)


class AddOneOff(SaltOperation):
    """An extra rotation need not be inside the maintenance window, and the owner cannot postpone it."""

    action = actions.add_one_off
    input = OneOffInput
    title, submit = "Plan a one-off rotation for {subject.name}", "Plan rotation"
    done = "The rotation is planned."


class CancelOneOff(Operation):
    """Cancel a one-off rotation that has not begun."""

    action = actions.cancel_one_off
    queryset = queries.one_offs_for
    intro = "The tenant's scheduled rotations still run."
    submit, done = "Cancel the rotation", "The one-off rotation is cancelled."
    back_label = "Go back"
    back, back_with = "rotation:tenant", "{subject.tenant.slug}"

    def page_context(self, form: forms.Form) -> dict[str, Any]:
        return {"title": f"Cancel the rotation of {self.subject.tenant.name} at {stamp(self.subject.at)}"}


class Postpone(Operation):
    """The next scheduled rotation then runs in the first maintenance window after the time that you give, within the
    salt's maximum age."""

    action = actions.postpone
    input = PostponeInput
    queryset = tenants_for
    title, submit = "Postpone the next rotation of {subject.name}", "Postpone"
    done = "The rotation is postponed."
    back, back_with = "rotation:tenant", "{subject.slug}"

    def prepare_form(self, form: forms.Form) -> None:
        if plan := outlook_of(self.subject).plan:
            form.initial["until"] = plan.run_at
            if plan.deadline:
                form.fields["until"].help_text += f" It can wait until {stamp(plan.deadline)} at most."

    def shown(self, result: None) -> Any:
        return outlook_of(self.subject)


def _starting_point(target: Schedule) -> dict[str, Any]:
    """A new override starts as a copy of the schedule that it takes the place of."""
    if target.pk or target.sensitivity:
        return target.rule
    tenant = queries.governed_by(target).first()
    inherited = queries.Rulebook([tenant]).schedule(tenant) if tenant else Schedule(every_days=30)
    return inherited.rule | {"max_age_days": None}


def _preview(target: Schedule, rule: forms.Form) -> dict[str, Any]:
    if not rule.is_valid():
        return {"problems": [f"{field.label}: {problem}" for field in rule for problem in field.errors]}
    try:
        return {"runs": actions.preview(target, **rule.cleaned_data), "zone": rule.cleaned_data["time_zone"]}
    except ValidationError as error:
        return {"problems": error.messages}
