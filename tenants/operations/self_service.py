from typing import Any

from django import forms
from rest_framework import serializers

from tenants.actions import self_service
from tenants.models import Person, Sensitivity, Tenant
from tenants.operations.tenants import second_person_warning
from tenants.operations.terms import LimitFields
from tenants.queries import policy
from tenants.queries.catalogue import catalogue
from tenants.queries.register import tenants_for
from tenants.terms import LIMITS
from web.api import Input, ReasonInput, reason_field
from web.forms import checkboxes
from web.operations import Operation

SENSITIVITY_HELP = "Of the most sensitive text that you will send."


class OwnTenantInput(Input, LimitFields):
    terms = self_service.CHOSEN

    models = serializers.ListField(
        child=serializers.CharField(max_length=300), min_length=1, max_length=200, help_text="From the catalogue."
    )
    approve = serializers.BooleanField(default=False, help_text="Also sign it, as its owner.")
    reason = reason_field("For the security owner who confirms it.", label="What it is for")


class SelfServiceFields(LimitFields):
    enabled = serializers.BooleanField(label="Anyone who can sign in may request a tenant")

    def get_fields(self) -> dict[str, serializers.Field]:
        return {"enabled": (fields := super().get_fields())["enabled"], **fields}


class SelfServiceInput(ReasonInput, SelfServiceFields):
    pass


class RequestOwnTenant(Operation):
    """Request a tenant that you will own. A limit that you leave out is the default. Saltern picks the slug."""

    action = self_service.request_own_tenant
    input = OwnTenantInput
    title, submit = "Request your own tenant", "Request and approve"
    intro = "A tenant is your team's place on the shared servers, with its own keys, limits and private cache."
    done = "You have requested the tenant, and approved it as its owner."
    template = "tenants/own_tenant_form.html"
    back = "tenants:catalogue"

    def prepare_form(self, form: forms.Form) -> None:
        fields, defaults, models = form.fields, policy.self_service(), list(catalogue())
        del fields["approve"]
        names = [model.name for model in models]
        choices = {model.reference: model.name if names.count(model.name) == 1 else model.reference for model in models}
        fields["models"] = checkboxes(fields["models"], choices)
        fields["models"].label, fields["models"].help_text, fields["models"].required = "Models", "", True
        fields["models"].error_messages["required"] = "Tick at least one model."
        fields["name"].label = "Team or project"
        dedicated = [name for name, rule in policy.rules().items() if rule.needs_dedicated]
        advice = f" For {' or '.join(dedicated)} data, ask an operator for a dedicated server." if dedicated else ""
        fields["sensitivity"].help_text = SENSITIVITY_HELP + advice
        form.initial = {name: getattr(defaults, name) for name in LIMITS}
        form.initial["sensitivity"] = Sensitivity.INTERNAL
        form.initial["models"] = list(choices) if len(choices) == 1 else self.request.GET.getlist("model")

    def clean_form(self, form: forms.Form) -> dict[str, Any]:
        return {**form.cleaned_data, "approve": True}

    def page_context(self, form: forms.Form) -> dict[str, Any]:
        return {
            "defaults": policy.self_service(),
            "warning": second_person_warning(self.user, own=True),
            "unfolded": any(name in form.errors for name in (*LIMITS, "funder", "data_classes")),
        }

    def shown(self, result: Tenant) -> Tenant:
        return tenants_for(Person.objects.get(pk=self.user.pk)).get(pk=result.pk)


class ChangeSelfService(Operation):
    """A requester starts with these limits, and signers see when they ask for more. Turning self-service off leaves the
    requests that already wait."""

    action = self_service.change_self_service
    input = SelfServiceInput
    title, submit = "Self-service", "Save policy"
    done = "The policy is saved."
    back = "tenants:policy"

    def prepare_form(self, form: forms.Form) -> None:
        form.initial = forms.model_to_dict(policy.self_service())

    def shown(self, result: None) -> Any:
        return policy.self_service()
