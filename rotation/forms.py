from typing import Any

from django import forms
from django.utils import timezone

from rotation.actions.emergencies import confirm
from rotation.models import Emergency, Schedule
from rotation.models.schedules import WEEKDAYS, zone_names
from tenants.models import Server, SharingGroup, Tenant
from tenants.models.register import APPROVED
from web.forms import ReasonField, ReasonForm

REVIEW_LENGTH = 4000


class MomentField(forms.DateTimeField):
    def __init__(self, label: str) -> None:
        widget = forms.DateTimeInput(format="%Y-%m-%dT%H:%M", attrs={"type": "datetime-local"})
        super().__init__(label=label, widget=widget, help_text=f"In {timezone.get_default_timezone_name()}.")


class TenantField(forms.ModelChoiceField):
    """Typed, because a list of ten thousand would make the page slow and be of no use."""

    def __init__(self, **options: Any) -> None:
        errors = {"invalid_choice": "No approved tenant has that slug."}
        approved = Tenant.objects.filter(status__in=APPROVED)
        super().__init__(approved, to_field_name="slug", widget=forms.TextInput, error_messages=errors, **options)


def _time_field(label: str) -> forms.TimeField:
    return forms.TimeField(label=label, required=False, widget=forms.TimeInput(format="%H:%M", attrs={"type": "time"}))


class RuleForm(forms.Form):
    every_days = forms.IntegerField(label="Every so many days", required=False, min_value=1)
    cron = forms.CharField(
        label="Or by cron", required=False, max_length=100, help_text="“0 3 * * SUN#1” is 03:00 on first Sundays."
    )
    time_zone = forms.ChoiceField(choices=lambda: [(name, name) for name in zone_names()])
    window_days = forms.MultipleChoiceField(
        label="Maintenance window",
        choices=[(day, day.title()) for day in WEEKDAYS],
        required=False,
        widget=forms.CheckboxSelectMultiple(attrs={"class": "weekdays"}),
        help_text="The days on which it opens. Tick none for every day.",
    )
    window_start = _time_field("Opens")
    window_end = _time_field("Closes")
    max_age_days = forms.IntegerField(label="Maximum age in days", required=False, min_value=2)

    def __init__(self, data: Any, schedule: Schedule, initial: dict[str, Any]) -> None:
        super().__init__(data, initial=initial)
        self.fields["max_age_days"].help_text = (
            "Nothing is postponed past it. An older salt is overdue."
            if schedule.sensitivity
            else "Leave it empty to keep that of the sensitivity, which it cannot exceed."
        )


class ScheduleForm(RuleForm, ReasonForm):
    pass


class OverrideForm(forms.Form):
    tenant = TenantField(required=False, label="A tenant's slug")
    group = forms.ModelChoiceField(
        SharingGroup.objects.all(), required=False, label="Or a sharing group", empty_label="None"
    )

    def clean(self) -> dict[str, Any]:
        if not self.errors and bool(self.cleaned_data["tenant"]) == bool(self.cleaned_data["group"]):
            raise forms.ValidationError("Name either a tenant or a group.")
        return self.cleaned_data


class FreezeForm(forms.Form):
    name = forms.CharField(max_length=100, help_text="The people of every tenant that it covers can read this.")
    starts_at = MomentField("From")
    ends_at = MomentField("Until")
    tenant = TenantField(required=False, help_text="A slug. Leave it empty to cover everyone.")
    reason = ReasonField()


class OneOffForm(forms.Form):
    at = MomentField("Rotate at")
    reason = ReasonField()


class PostponeForm(forms.Form):
    until = MomentField("Not before")
    reason = ReasonField()


class EmergencyForm(forms.Form):
    scope = forms.ChoiceField(
        label="Replace the salts of",
        choices=[("tenant", "One tenant"), ("server", "Every tenant on one server"), ("everyone", "Everyone")],
        widget=forms.RadioSelect,
        initial="tenant",
    )
    tenant = TenantField(required=False, label="Tenant's slug")
    server = forms.ModelChoiceField(Server.objects.all(), to_field_name="name", required=False)
    revoke_keys = forms.BooleanField(
        label="Revoke their keys too",
        required=False,
        help_text="Their programs stop working until the owners issue new keys. This cannot be undone.",
    )
    reason = ReasonField(help_text="Kept in the change record. Staff can read it, as can the tenant if you name one.")
    confirmation = forms.CharField(
        label="Type to confirm", max_length=100, help_text="The tenant's slug, the server's name, or “everyone”."
    )

    def clean(self) -> dict[str, Any]:
        values = self.cleaned_data
        scope, typed = values.pop("scope", None), values.pop("confirmation", "")
        for name in (Emergency.Scope.TENANT.value, Emergency.Scope.SERVER.value):
            if scope != name:
                values[name] = None
                self.errors.pop(name, None)
            elif name not in self.errors and not values[name]:
                self.add_error(name, f"Name the {name}.")
        if not self.errors:
            confirm(typed, values["tenant"], values["server"])
        return values


class ReviewForm(forms.Form):
    review = forms.CharField(
        label="What happened, what was exposed, and what follows from it",
        max_length=REVIEW_LENGTH,
        widget=forms.Textarea(attrs={"rows": 5}),
    )
