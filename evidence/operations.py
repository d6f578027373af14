from datetime import timedelta
from typing import Any

from django import forms
from django.http import Http404
from django.urls import reverse
from django.utils import timezone
from rest_framework import serializers

from evidence import permissions, queries
from evidence.actions import packs, statements
from evidence.actions.statements import LONGEST_TERM, NOTE_LENGTH, USUAL_TERM
from evidence.models import WORDINGS, Kind, Pack, Statement
from tenants.models import Server
from web.api import Input, Named
from web.forms import STAFF_READERS
from web.operations import Operation
from web.times import installation_today

USUAL_PERIOD = timedelta(days=90)


class PackInput(Input):
    since = serializers.DateField(label="First day", initial=lambda: installation_today() - USUAL_PERIOD)
    until = serializers.DateField(label="Last day", initial=installation_today, help_text="This day is included.")
    tenant = serializers.CharField(
        label="Tenant slug",
        max_length=50,
        default=None,
        allow_null=True,
        help_text="Without one, it covers all tenants. A pack of one tenant names no other.",
    )


class SignedStatementInput(Input):
    kind = serializers.ChoiceField(Kind.choices)
    server = Named("name", Server.objects.all(), "No server has that name.", required=False, allow_null=True)
    note = serializers.CharField(
        label="What you rely on",
        max_length=NOTE_LENGTH,
        help_text=f"What you looked at, and where an auditor finds it. Put no secret here. {STAFF_READERS}",
        style={"widget": forms.Textarea({"rows": 3})},
    )
    expires_at = serializers.DateTimeField(
        label="Expires on",
        required=False,
        help_text=f"Within {LONGEST_TERM.days} days, and by default in {USUAL_TERM.days}. A date means its start.",
        style={"widget": forms.DateInput({"type": "date"}), "initial": lambda: str(timezone.localdate() + USUAL_TERM)},
    )


class RequestPack(Operation):
    """A pack shows what happened on these days in the installation's time zone, how things stand now, and the gaps
    in both. It can be downloaded once it is ready."""

    action = packs.request_pack
    input = PackInput
    permission = permissions.can_request_any
    title, submit = "New evidence pack", "Build the pack"
    back = "evidence:packs"

    def perform(self, **values: Any) -> Pack:
        return super().perform(**values | {"tenant": queries.tenant_named(self.user, values["tenant"])})

    def prepare_form(self, form: forms.Form) -> None:
        if not self.user.sees_all:
            own = list(self.user.owned_tenants.values_list("slug", "name"))
            form.fields["tenant"] = forms.CharField(max_length=50, widget=forms.Select(choices=own))


class RemovePack(Operation):
    """Its file is deleted, or its build is cancelled. Copies that were downloaded still verify."""

    action = packs.remove_pack
    queryset = queries.packs_for
    title, submit, danger = "Remove {subject}", "Remove", True
    done = "The pack is removed."


class SignStatement(Operation):
    """Saltern cannot test this. Evidence packs show it as your word, with your address and today's date. It replaces
    any statement of its kind for the same server."""

    input = SignedStatementInput
    permission = permissions.can_state
    title = "{subject.kind.label}: {subject.subject}"
    done = "Your statement is signed."
    template = "evidence/sign.html"

    def find(self, url: dict[str, Any]) -> Any:
        """The page's URL names the kind and the server, which the API takes in its body."""
        for required in queries.requirements():
            if (required.kind, str(required.server or "")) == (url["kind"], url.get("server", "")):
                return required
        raise Http404

    def perform(self, **values: Any) -> Statement:
        return statements.sign_statement(actor=self.user, **values)

    def prepare_form(self, form: forms.Form) -> None:
        del form.fields["kind"], form.fields["server"]
        if (test := self.subject.load_test) and test.status == "passed":
            form.initial["note"] = f"The {test}, which passed at {test.factor.normalize():f} times the tenants' load."

    def clean_form(self, form: forms.Form) -> dict[str, Any]:
        return {**form.cleaned_data, "kind": self.subject.kind.value, "server": self.subject.server}

    def back_url(self) -> str:
        return f"{reverse('evidence:statements')}#{self.subject.server or ''}"

    def page_context(self, form: forms.Form) -> dict[str, Any]:
        earlier = self.subject.statement
        return {
            "wording": WORDINGS[self.subject.kind],
            "required": self.subject,
            "earlier": earlier,
            "submit": "Sign again" if earlier else "Sign",
        }


class WithdrawStatement(Operation):
    """The statement stays on record, and counts as missing until someone signs again."""

    action = statements.withdraw_statement
    queryset = queries.statements()
    title, submit, danger = "Withdraw the {subject}", "Withdraw", True
    done = "The statement is withdrawn."
    back = "evidence:statements"
