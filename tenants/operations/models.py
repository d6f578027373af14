from datetime import timedelta
from decimal import Decimal
from typing import Any

from django import forms
from django.contrib import messages
from django.core.exceptions import ValidationError
from django.db.models import QuerySet
from django.http import HttpResponse
from django.shortcuts import redirect
from django.utils import timezone
from rest_framework import serializers

from tenants.actions import replacements, retirement, servers
from tenants.models import Isolation, ModelReplacement, ServedModel, Tenant
from tenants.queries.moves import is_unlike
from tenants.queries.replacements import progress_of, successors_for, tenants_of
from web.api import ReasonInput, reason_field
from web.operations import Operation

State = ModelReplacement.State
DEFAULT_NOTICE = timedelta(days=30)


def _price(tokens: str, **options: Any) -> serializers.DecimalField:
    label = f"Price of a million {tokens} tokens"
    return serializers.DecimalField(12, 6, min_value=0, required=False, label=label, **options)


class ModelInput(ReasonInput):
    name = serializers.CharField(
        label="Public name", max_length=200, required=False, help_text="What tenants send as the model."
    )
    prompt_price = _price("prompt")
    cached_price = _price("cached prompt", allow_null=True, help_text="Left empty, it is the prompt price.")
    completion_price = _price("completion")


class DeprecationInput(ReasonInput):
    retires_on = serializers.DateField(label="Ends on", help_text="Owners are reminded a week and a day before.")
    reason = reason_field("Say what to use instead.", label="Notice to the owners")


class SuccessorInput(ReasonInput):
    successor = serializers.IntegerField(min_value=1, help_text="The id of the model that takes over.")
    copy_prices = serializers.BooleanField(
        label="Give the successor this model's prices, if it has none",
        help_text="Without prices, its usage costs nothing and counts against no budget.",
        default=False,
        initial=True,
    )


class ReplacementAnswerInput(ReasonInput):
    replacement = serializers.IntegerField(
        required=False,
        help_text="Refused with 409 unless it is the id of the open one.",
        style={"widget": forms.HiddenInput, "required": False},
    )


class ModelOperation(Operation):
    queryset = ServedModel.objects.select_related("server")

    def affected(self) -> QuerySet[Tenant]:
        return tenants_of(self.subject)

    def shown(self, result: Any) -> Any:
        return super().shown(None)


class ChangeModel(ModelOperation):
    """Set the public name or the prices. New prices hold from now on; past usage keeps the price it was served at."""

    action = servers.change_model
    input = ModelInput
    title, submit = "{subject.name} on {subject.server}", "Save model"
    done = "The model is saved."

    def prepare_form(self, form: forms.Form) -> None:
        form.initial = forms.model_to_dict(self.subject, form.fields)
        for name, value in form.initial.items():
            if isinstance(value, Decimal):
                form.initial[name] = f"{value.normalize():f}"


class DeprecateModel(ModelOperation):
    """No more tenants can ask for it, and the owners of those that have it are told. It keeps serving, even past the
    date, until an operator retires it."""

    action = retirement.deprecate_model
    input = DeprecationInput
    title, submit = "Deprecate {subject}", "Deprecate and tell the owners"
    done = "{subject} is deprecated."
    impact = "This tells the owners of"

    def prepare_form(self, form: forms.Form) -> None:
        ends = self.subject.retires_on or timezone.localdate() + DEFAULT_NOTICE
        form.initial = {"retires_on": ends, "reason": self.subject.deprecation_notice}


class RetireModel(ModelOperation):
    """It leaves every allowlist, every open request and the checks, and gateways refuse it. To keep its tenants
    served, replace it instead."""

    action = retirement.retire_model
    title, submit, danger = "Retire {subject}", "Retire model", True
    done = "{subject} is retired."
    impact = "This stops the requests for it from"

    def prepare_form(self, form: forms.Form) -> None:
        if self.affected().exists():
            form.fields["confirmation"] = forms.CharField(
                label=f"Type {self.subject.name} to confirm",
                help_text="Giving the model back later takes two signatures for each tenant.",
            )

    def clean_form(self, form: forms.Form) -> dict[str, Any]:
        if form.cleaned_data.pop("confirmation", self.subject.name) != self.subject.name:
            raise ValidationError({"confirmation": f"Type {self.subject.name} exactly."})
        return form.cleaned_data


class ReinstateModel(ModelOperation):
    """Tenants can ask for it again. Those that have lost it or were moved do not get it back."""

    action = retirement.reinstate_model
    title, submit = "Reinstate {subject}", "Reinstate model"
    done = "{subject} is reinstated."


class ReplaceModel(ModelOperation):
    """All its tenants move to the successor together, once a security owner has confirmed and the successor has
    passed its checks. Their keys and the name that they send keep working, and their caches start cold."""

    action = replacements.request_replacement
    input = SuccessorInput
    title, submit = "Replace {subject}", "Ask for the replacement"
    done = "The replacement waits for a security owner. Until then nothing changes."
    impact = "This moves"

    def perform(self, **values: Any) -> None:
        if (successor := ServedModel.objects.filter(pk=values.pop("successor")).first()) is None:
            raise ValidationError({"successor": "No model has that id."})
        super().perform(successor=successor, **values)

    def prepare_form(self, form: forms.Form) -> None:
        model = self.subject
        placed_alike = successors_for(model).filter(server__isolation=model.server.isolation)
        found = [other for other in placed_alike if not is_unlike(model, other)]
        alike_first = sorted(found, key=lambda other: (other.upstream_name != model.upstream_name, other.reference))
        form.fields["successor"] = forms.TypedChoiceField(
            choices=[(other.pk, _described(other)) for other in alike_first],
            coerce=int,
            widget=forms.RadioSelect,
            help_text="" if found else f"No other {model.server.isolation} model is available. Register its server.",
        )


class ReplacementAnswer(ModelOperation):
    input = ReplacementAnswerInput
    #: Those in which the replacement can still be given this answer.
    states: tuple[str, ...] = (State.REQUESTED, State.CONFIRMED)

    def page(self) -> HttpResponse:
        self.progress = progress_of(self.subject, self.user)
        state = self.progress.replacement.state if self.progress else ""
        if state in self.states or self.request.method == "POST":
            return super().page()
        news = f"The replacement is already {state}." if state else "No replacement of this model is open."
        messages.warning(self.request, news)
        return redirect(self.subject)

    def prepare_form(self, form: forms.Form) -> None:
        form.initial["replacement"] = self.progress.replacement.pk if self.progress else None


class ConfirmReplacement(ReplacementAnswer):
    """Confirm, as a security owner who did not ask for it, that the model's tenants may move to the successor. The
    policy is checked for each of them now, and again when they move."""

    action = replacements.confirm_replacement
    states = (State.REQUESTED,)
    title, submit = "Confirm the replacement of {subject}", "Confirm replacement"
    done = "The replacement is confirmed. The tenants move once the successor is cleared."
    template = "tenants/confirm_replacement.html"
    impact = "This moves"

    def page_context(self, form: forms.Form) -> dict[str, Any]:
        return {"progress": self.progress, "model": self.subject}


class CancelReplacement(ReplacementAnswer):
    """No tenant moves, and the model goes on serving."""

    action = replacements.cancel_replacement
    title, submit, danger = "Cancel the replacement of {subject}", "Cancel the replacement", True
    back_label = "Go back"
    done = "The replacement is cancelled."


def _described(model: ServedModel) -> str:
    server = model.server
    notes = [
        "dedicated" if server.isolation == Isolation.DEDICATED else "",
        "simulated" if server.simulated else "",
        f"{model.max_tokens:,} tokens" if model.max_tokens else "",
        "unreachable" if server.discovery_error else ", ".join(model.open_routes) or "no route cleared yet",
    ]
    return f"{model.name} on {server} ({'; '.join(filter(None, notes))})"
