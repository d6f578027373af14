from django import forms

from web.forms import ReasonForm


class RotateForm(ReasonForm):
    emergency = forms.BooleanField(
        label="This is an emergency",
        required=False,
        help_text="Takes the place of a running rotation, and destroys the old salt without a grace period.",
    )
