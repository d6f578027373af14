from typing import Any

from django import forms
from django.db.models import Q

from tenants.forms.credentials import IssueForm
from tenants.models import Person, Role
from tenants.models.servers import validate_slug
from tenants.queries.tokens import longest_life
from web.forms import ReasonField

ROLES = [
    (Role.OPERATOR.value, "Operator: runs servers and gateways, and requests tenants"),
    (Role.SECURITY.value, "Security owner: confirms isolation, rotates salts, and decides who has access"),
    (Role.AUDITOR.value, "Auditor: reads everything, and changes nothing"),
]
TOKEN_DAYS = (1, 7, 30, 90, 365)


def _roles() -> forms.MultipleChoiceField:
    return forms.MultipleChoiceField(
        choices=ROLES,
        required=False,
        widget=forms.CheckboxSelectMultiple,
        help_text="Each role sees every tenant. Owners and members of a tenant need none.",
    )


class PersonForm(forms.Form):
    email = forms.EmailField(label="Address", max_length=254, help_text="As the sign-in provider knows it.")
    name = forms.CharField(max_length=200, required=False)
    roles = _roles()
    reason = ReasonField()


class AutomationForm(forms.Form):
    name = forms.CharField(
        max_length=50, validators=[validate_slug], help_text="Lower-case letters, digits and hyphens, such as billing."
    )
    roles = _roles()
    reason = ReasonField()


class RolesForm(forms.Form):
    roles = _roles()
    reason = ReasonField()


class DutyForm(forms.Form):
    holder = forms.ModelChoiceField(
        Person.objects.none(),
        to_field_name="email",
        label="Accountable person",
        empty_label="Choose someone",
        help_text="People with a role are listed, because the work needs one.",
    )
    reason = ReasonField()

    def __init__(self, data: Any, holder: Person | None) -> None:
        super().__init__(data, initial={"holder": holder and holder.email})
        with_role = Q(granted_roles__len__gt=0) | Q(provider_roles__len__gt=0)
        self.fields["holder"].queryset = Person.objects.filter(with_role, is_active=True, is_automation=False)  # type: ignore[attr-defined]


class TokenForm(IssueForm):
    def __init__(self, data: Any, holder: Person) -> None:
        super().__init__(data, initial={"expires_at": 30})
        expiry: Any = self.fields["expires_at"]
        allowed = [days for days in TOKEN_DAYS if days <= longest_life(holder).days]
        expiry.choices = [(days, "In a day" if days == 1 else f"In {days} days") for days in allowed]
        expiry.required = True
