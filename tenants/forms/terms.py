from typing import Any

from django import forms

from tenants.actions.drafting import can_arrange_sharing
from tenants.models import CacheScope, Isolation, Person, Sensitivity, ServedModel, SharingGroup
from tenants.queries.register import models_for
from tenants.terms import Terms
from web.forms import ListField, ReasonField, ReasonForm


def _limit(label: str, placeholder: str = "No limit") -> forms.IntegerField:
    widget = forms.NumberInput(attrs={"placeholder": placeholder})
    return forms.IntegerField(label=label, min_value=1, required=False, widget=widget)


class LimitsForm(forms.Form):
    rpm = _limit("Requests a minute")
    tpm = _limit("Tokens a minute")
    concurrency = _limit("Requests at once")
    budget = forms.DecimalField(
        label="Monthly budget",
        min_value=0,
        max_digits=12,
        decimal_places=2,
        required=False,
        widget=forms.NumberInput(attrs={"placeholder": "No limit"}),
    )


class TermsForm(LimitsForm):
    name = forms.CharField(max_length=200)
    owner = forms.EmailField(help_text="Approves requests and issues keys. They need not have signed in yet.")
    members = ListField(required=False, help_text="Addresses of people who may see the tenant, separated by commas.")
    funder = forms.CharField(label="Funder or cost centre", max_length=200, required=False)
    sensitivity = forms.ChoiceField(choices=Sensitivity.choices, initial=Sensitivity.INTERNAL)
    data_classes = ListField(required=False, help_text="Such as: source code, customer data.")
    isolation = forms.ChoiceField(
        label="Isolation model",
        choices=[(Isolation.SHARED, "Shared server, with a secret salt"), (Isolation.DEDICATED, "Dedicated server")],
    )
    isolation_reason = forms.CharField(label="Reason for this isolation", max_length=1000, required=False)
    cache_scope = forms.ChoiceField(choices=CacheScope.choices)
    group = forms.ChoiceField(
        label="Sharing group", required=False, help_text="The owners of all its members must agree."
    )
    never_share = ListField(
        label="Never share with",
        required=False,
        help_text="Tenant slugs. The tenant's own people do not see this list.",
    )
    models = forms.MultipleChoiceField(
        label="Allowed models",
        required=False,
        widget=forms.CheckboxSelectMultiple,
        help_text="None ticked allows nothing.",
    )
    latency_objective_ms = _limit("Time to first token, ms (p95)", "No objective")

    def __init__(self, data: Any, viewer: Person, terms: Terms | None = None, **initial: Any) -> None:
        super().__init__(data, initial={**(terms.values() if terms else {}), **initial})
        held = terms.models if terms else ()
        choices = {reference: reference for reference in held}
        choices |= {model.reference: _label(model) for model in models_for(viewer).filter(offered=True)}
        self.fields["models"].choices = list(choices.items())  # type: ignore[attr-defined]
        if can_arrange_sharing(viewer):
            groups = SharingGroup.objects.values_list("name", "name")
            self.fields["group"].choices = [("", "None"), *groups]  # type: ignore[attr-defined]
        else:
            del self.fields["group"], self.fields["never_share"]
            if not (terms and terms.group):
                scopes = [choice for choice in CacheScope.choices if choice[0] != CacheScope.GROUP]
                self.fields["cache_scope"].choices = scopes  # type: ignore[attr-defined]


class RequestForm(TermsForm):
    slug = forms.CharField(max_length=50, help_text="For URLs, logs and metrics. It can never change or be reused.")
    reason = ReasonField(
        label="Why it is needed", required=False, help_text="The owner and a security owner read this."
    )


class RevisionForm(ReasonForm):
    """Carries the revision that the page showed, so that nobody signs or overwrites what they have not seen."""

    revision = forms.IntegerField(widget=forms.HiddenInput)


class ChangeForm(TermsForm, RevisionForm):
    reason = ReasonField(help_text="Kept in the change record, which the tenant's own people can read.")

    def clean(self) -> dict[str, Any]:
        """One line cannot show an item with a comma in it, or a line break. Left alone, neither asks for a change."""
        for name in ("data_classes", "isolation_reason"):
            shown = self.fields[name].prepare_value(self.initial[name])
            if self.data.get(name) == shown.replace("\r", "").replace("\n", ""):
                self.cleaned_data[name] = self.initial[name]
        return self.cleaned_data


class TransferForm(RevisionForm):
    owner = forms.EmailField(label="New owner", help_text="They must accept, and a security owner must confirm.")
    field_order = ("owner", "reason")


class OffboardForm(ReasonForm):
    confirmation = forms.CharField(label="Type the tenant's slug to confirm")

    def __init__(self, data: Any, slug: str) -> None:
        super().__init__(data)
        self.slug = slug

    def clean(self) -> dict[str, Any]:
        if self.cleaned_data.pop("confirmation", self.slug) != self.slug:
            self.add_error("confirmation", f"Type {self.slug} exactly.")
        return self.cleaned_data


def _label(model: ServedModel) -> str:
    server = model.server
    notes = ["dedicated"] * (server.isolation == Isolation.DEDICATED) + ["simulated"] * server.simulated
    return f"{model.name} on {server.name}" + (f" ({', '.join(notes)})" if notes else "")
