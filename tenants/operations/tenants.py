from typing import Any

from django import forms
from django.contrib import messages
from django.core.exceptions import ValidationError
from django.http import HttpResponse
from rest_framework import serializers

from tenants import permissions
from tenants.actions import lifecycle, requests
from tenants.models import Person, Role, Tenant
from tenants.operations.budgets import confirm_budget
from tenants.operations.terms import TermsFields, offer_choices, sections
from tenants.queries.approvals import open_request
from tenants.queries.people import holding, security_owners
from tenants.queries.register import tenants_for, terms_of, with_terms
from tenants.terms import kept_models
from web.api import Input, ReasonInput, reason_field
from web.operations import Operation


class TenantInput(Input, TermsFields):
    slug = serializers.CharField(max_length=50, help_text="For URLs, logs and metrics. It is never changed or reused.")
    reason = reason_field("For those who sign.", optional=True, label="Why it is needed")


class RevisionInput(ReasonInput):
    """Carries the revision that was shown, so that nobody signs or overwrites what they have not seen."""

    revision = serializers.IntegerField(
        required=False, help_text="Refused with 409 unless it is the latest.", style={"widget": forms.HiddenInput}
    )


class ChangeInput(RevisionInput, TermsFields):
    reason = reason_field()
    keep_models = serializers.BooleanField(
        label="Keep removed models until the added ones serve",
        help_text="Otherwise a model that you remove stops at once, while one that you add waits for signatures.",
    )

    def get_fields(self) -> dict[str, serializers.Field]:
        fields = super().get_fields()
        for name, field in fields.items():
            field.required = name == "reason"
        return fields


class TransferInput(RevisionInput):
    owner = serializers.EmailField(label="New owner", max_length=254)


def second_person_warning(author: Person, *, own: bool = False) -> str:
    """Nobody confirms what they wrote, or a tenant that they `own`. So the only security owner must not file."""
    if not author.is_security or security_owners().exclude(pk=author.pk).exists():
        return ""
    if own:
        return "You are the only security owner, and cannot confirm a tenant of your own. Appoint a second one."
    operators = Person.objects.filter(holding(Role.OPERATOR), is_active=True, is_automation=False).exclude(pk=author.pk)
    names = ", ".join(map(str, operators[:5]))
    who = (
        f"An operator must file it, and you then confirm it: ask {names}."
        if names
        else "Appoint an operator to file it."
    )
    return f"You are the only security owner, so nobody could confirm a request that you file. {who}"


class TenantOperation(Operation):
    queryset = tenants_for

    def prepare_form(self, form: forms.Form) -> None:
        form.initial["revision"] = self.subject.revision

    def shown(self, result: Any) -> Tenant:
        return with_terms(Tenant.objects.all()).get(pk=self.subject.pk)


class RequestTenant(Operation):
    """A new tenant reaches no gateway until its owner has approved and a security owner has confirmed."""

    action = requests.request_tenant
    input = TenantInput
    title, submit = "Request a tenant", "Request tenant"
    done = "The tenant is requested. It now waits for its owner and a security owner."
    template = "tenants/terms_form.html"
    back = "tenants:tenants"

    def prepare_form(self, form: forms.Form) -> None:
        offer_choices(form, self.user)

    def page_context(self, form: forms.Form) -> dict[str, Any]:
        return {"sections": sections(form), "warning": second_person_warning(self.user)}


class TermsChange(TenantOperation):
    action = requests.change_tenant
    subject_permission = permissions.can_maintain

    def succeeded(self, result: Any) -> HttpResponse:
        in_part = "Saved. The marked terms wait for signatures, and any other change is in force."
        waits = in_part if self.subject.is_approved else "Saved. The request waits for signatures."
        if result and (kept := kept_models(terms_of(self.subject), result.terms)):
            waits += f" {', '.join(kept)} {'keep' if kept[1:] else 'keeps'} serving until then."
        messages.success(self.request, waits if result else "Saved and applied.")
        return super().succeeded(result)


class ChangeTenant(TermsChange):
    """What narrows access applies at once. What widens it, or weakens isolation, waits for two signatures."""

    input = ChangeInput
    title, submit = "Change {subject.name}", "Save changes"
    template = "tenants/terms_form.html"

    def prepare_form(self, form: forms.Form) -> None:
        super().prepare_form(form)
        self.waiting = open_request(self.subject)
        offer_choices(form, self.user, self.waiting.terms if self.waiting else terms_of(self.subject))
        if not permissions.can_manage(self.user, self.subject):
            form.fields["owner"].disabled = True
        form.initial["keep_models"] = not self.waiting or bool(kept_models(terms_of(self.subject), self.waiting.terms))
        if not self.subject.is_approved:
            del form.fields["keep_models"]

    def clean_form(self, form: forms.Form) -> dict[str, Any]:
        """One line cannot show an item with a comma in it, or a line break. Left alone, neither asks for a change."""
        for name in ("data_classes", "isolation_reason"):
            shown = form.fields[name].prepare_value(form.initial[name])
            if form.data.get(name) == shown.replace("\r", "").replace("\n", ""):
                form.cleaned_data[name] = form.initial[name]
        confirm_budget(form, [self.subject], form.cleaned_data.get("budget"))
        return form.cleaned_data

    def page_context(self, form: forms.Form) -> dict[str, Any]:
        intro = str(self.__doc__)
        if self.waiting:
            intro = "This form includes the changes that are waiting. Saving it voids the signatures on them."
        if self.user.is_security:
            intro += " A change that widens access or weakens isolation needs another security owner."
        warning = second_person_warning(self.user, own=permissions.owns(self.user, self.subject))
        warning = warning and f"{warning} A change that only narrows access needs no signature."
        return {"intro": intro, "sections": sections(form), "warning": warning}


class TransferTenant(TermsChange):
    """Ask for a new owner, who must accept. A security owner must confirm. The present owner stays until both have
    signed. The maintainers are then removed, and the keys that they or the former owner saw are flagged."""

    input = TransferInput
    subject_permission = permissions.can_manage
    title, submit = "Transfer {subject.name}", "Ask for the transfer"

    def page_context(self, form: forms.Form) -> dict[str, Any]:
        warning = second_person_warning(self.user, own=permissions.owns(self.user, self.subject))
        return {"warning": warning, "submit": "File it anyway", "danger": True} if warning else {}


class SuspendTenant(TenantOperation):
    """Gateways will refuse all its keys. The keys and the salt are kept, so it can be resumed."""

    action = lifecycle.suspend_tenant
    title, submit, danger = "Suspend {subject.name}", "Suspend tenant", True
    done = "{subject.name} is suspended."


class ResumeTenant(TenantOperation):
    """Its keys will work again, except those that were revoked or have expired."""

    action = lifecycle.resume_tenant
    title, submit = "Resume {subject.name}", "Resume tenant"
    done = "{subject.name} is resumed."


class OffboardTenant(TenantOperation):
    """This cannot be undone. Its keys are revoked and its salt is destroyed, and its checklist shows when gateways
    and Vault have confirmed that. Its history stays, and its slug is never used again."""

    action = lifecycle.offboard_tenant
    title, submit, danger = "Offboard {subject.name}", "Offboard tenant", True

    def prepare_form(self, form: forms.Form) -> None:
        form.fields["confirmation"] = forms.CharField(label=f"Type {self.subject.slug} to confirm")

    def clean_form(self, form: forms.Form) -> dict[str, Any]:
        if form.cleaned_data.pop("confirmation") != self.subject.slug:
            raise ValidationError({"confirmation": f"Type {self.subject.slug} exactly."})
        return form.cleaned_data
