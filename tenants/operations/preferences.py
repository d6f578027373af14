from typing import Any

from django import forms
from django.conf import settings
from django.utils.http import url_has_allowed_host_and_scheme
from rest_framework import serializers

from tenants.actions.people import set_time_zone
from tenants.models import Person
from web.api import Input
from web.operations import Operation
from web.times import validate_zone, zone_names


class TimeZoneInput(Input):
    time_zone = serializers.CharField(
        max_length=64,
        allow_blank=True,
        validators=[validate_zone],
        help_text="An IANA name, or empty for the installation's zone.",
        style={"widget": forms.Select, "help_text": "Type a city's region to jump to it, such as Europe."},
    )


class SetTimeZone(Operation):
    """Pages show you times in this zone, and read the times that you enter in it. Your notices use it too."""

    input = TimeZoneInput
    title, submit, done = "Your time zone", "Save", "Your time zone is saved."

    def perform(self, **values: Any) -> Person:
        set_time_zone(actor=self.user, **values)
        return self.user

    def prepare_form(self, form: forms.Form) -> None:
        form.initial["time_zone"] = self.user.time_zone
        default = ("", f"That of the installation ({settings.TIME_ZONE})")
        form.fields["time_zone"].widget.choices = [default, *((name, name.replace("_", " ")) for name in zone_names())]

    def back_url(self) -> str:
        asked = self.request.GET.get("next", "")
        is_ours = asked.startswith("/") and url_has_allowed_host_and_scheme(asked, allowed_hosts=None)
        return asked if is_ours else "/"

    def next_url(self, result: Any) -> str:
        return self.back_url()
