from typing import Any

from django import forms
from django.core.exceptions import ValidationError
from django.db.models import Q
from django.http import Http404
from rest_framework import serializers

from tenants.actions import people
from tenants.models import Person, Role
from tenants.models.servers import validate_slug
from tenants.permissions import can_secure
from tenants.queries.duties import DutyAssignment, assignments
from tenants.queries.people import people_for
from web.api import ReasonInput
from web.operations import Operation

ROLES = [
    (Role.OPERATOR.value, "Operator: runs servers and gateways, and requests tenants"),
    (Role.SECURITY.value, "Security owner: confirms isolation, rotates salts, and decides who has access"),
    (Role.AUDITOR.value, "Auditor: reads everything, and changes nothing"),
]


def _roles(required: bool = False) -> serializers.ListField:
    help_text = "Each role sees every tenant. Owners and members of a tenant need none."
    return serializers.ListField(
        child=serializers.ChoiceField(ROLES), max_length=10, required=required, help_text=help_text
    )


class PersonInput(ReasonInput):
    email = serializers.EmailField(
        label="E-mail address", max_length=254, help_text="As the sign-in provider knows it."
    )
    name = serializers.CharField(max_length=200, required=False, allow_blank=True)
    roles = _roles()


class AutomationInput(ReasonInput):
    name = serializers.CharField(
        max_length=50, validators=[validate_slug], help_text="Lower-case letters, digits and hyphens, such as billing."
    )
    roles = _roles()


class RolesInput(ReasonInput):
    roles = _roles(required=True)


class DutyInput(ReasonInput):
    holder = serializers.EmailField(label="Accountable person", max_length=254)


class AddPerson(Operation):
    """List someone by address. They are linked to their account at the provider when they first sign in with it."""

    action = people.add_person
    input = PersonInput
    title, submit = "Add a person", "Add person"
    done = "The person is listed, and can now sign in."
    back = "tenants:people"


class AddAutomation(Operation):
    """A program uses this account through API tokens. It cannot sign in, sign a request, own a tenant or hold a
    duty."""

    action = people.add_automation
    input = AutomationInput
    title, submit = "Add an automation account", "Add account"
    done = "The account is listed. Issue it a token next."
    back = "tenants:people"


class PersonOperation(Operation):
    permission = can_secure
    queryset = people_for


class GrantRoles(PersonOperation):
    """These replace the granted roles at once. A role that a group of the provider gives can only be removed there."""

    action = people.grant_roles
    input = RolesInput
    title, submit = "Roles of {subject}", "Save roles"
    done = "The roles are saved."

    def prepare_form(self, form: forms.Form) -> None:
        form.initial["roles"] = self.subject.granted_roles


class Deactivate(PersonOperation):
    """Their sessions end and their API tokens are revoked at once. Their signatures on requests that are still open
    become void. Their tenants keep serving, and are flagged for a new owner and new keys. Their duties become
    vacant."""

    action = people.deactivate
    title, submit, danger = "Deactivate {subject}", "Deactivate", True
    done = "{subject} is deactivated."


class Reactivate(PersonOperation):
    """They get back their granted roles, and whatever tenants and duties nobody has taken over. Their old sessions
    and tokens stay revoked."""

    action = people.reactivate
    title, submit = "Reactivate {subject}", "Reactivate"
    done = "{subject} is active again."


class Unlink(PersonOperation):
    """For when the same person has a new account at the provider. Their sessions and tokens end. Whoever next signs
    in with this verified address gets their roles, tenants and duties."""

    action = people.unlink
    title, submit, danger = "Unlink {subject} from the provider", "Unlink", True
    done = "{subject} will be linked again at their next sign-in."


class ReleaseAddress(PersonOperation):
    """For when a deactivated person's address now belongs to someone else, who will start with nothing. The history
    of its former holder stays."""

    action = people.release_address
    title, submit, danger = "Release the address {subject}", "Release address", True
    done = "The address is free."


class AssignDuty(Operation):
    """Name the one person accountable for a duty."""

    input = DutyInput
    permission = can_secure
    submit, done = "Assign duty", "{subject.kind.label} is assigned."
    back = "tenants:duties"

    def find(self, url: dict[str, Any]) -> DutyAssignment:
        if (duty := next((duty for duty in assignments() if duty.kind == url["kind"]), None)) is None:
            raise Http404
        return duty

    def perform(self, **values: Any) -> DutyAssignment:
        if (holder := Person.objects.filter(email=values["holder"].lower()).first()) is None:
            raise ValidationError({"holder": "Nobody has this address. Add the person first."})
        people.assign_duty(self.subject.kind, actor=self.user, holder=holder, reason=values["reason"])
        return DutyAssignment(self.subject.kind, holder)

    def prepare_form(self, form: forms.Form) -> None:
        with_role = Q(granted_roles__len__gt=0) | Q(provider_roles__len__gt=0)
        staff = Person.objects.filter(with_role, is_active=True, is_automation=False).values_list("email", "email")
        form.fields["holder"] = forms.ChoiceField(
            label=form.fields["holder"].label,
            choices=[("", "Choose someone"), *staff],
            initial=self.subject.holder,
            help_text="People with a role are listed, because the work needs one.",
        )

    def page_context(self, form: forms.Form) -> dict[str, Any]:
        return {"title": f"Assign {self.subject.kind.label.lower()}", "intro": self.subject.purpose}
