from datetime import timedelta
from typing import Any

from django import forms
from django.db.models import QuerySet
from django.shortcuts import get_object_or_404
from django.utils import timezone
from rest_framework import serializers

from isolation.actions import releases, routes, runs
from isolation.models import CheckRun, Release, RouteException, Standing
from isolation.models.releases import CHECKLIST
from isolation.models.runs import OUTCOMES
from isolation.probes.findings import Check, Finding, Outcome
from isolation.queries.routes import standings
from isolation.queries.runs import runs_for
from tenants.models import Server, Tenant
from tenants.permissions import can_administer, can_secure
from tenants.queries.register import tenants_for
from tenants.queries.replacements import tenants_of
from web.api import Input, Named, reason_field
from web.operations import Operation


class RunInput(Input):
    server = Named("name", Server.objects.all(), "No server has that name.", required=False)
    tenant = Named("slug", Tenant.objects.all(), "No tenant has that slug.", required=False)
    deep = serializers.BooleanField(
        label="Measure timing too",
        default=False,
        help_text="Finds a cache that the server does not count. It takes hundreds of requests for each route.",
    )
    reason = reason_field(optional=True)


class UploadedResultInput(Input):
    check = serializers.ChoiceField([Check.DENIED_ROUTES.value, Check.DIRECT_ACCESS.value])
    url = serializers.CharField(max_length=500)
    outcome = serializers.ChoiceField(OUTCOMES)
    summary = serializers.CharField(max_length=1000)
    next_step = serializers.CharField(max_length=1000, allow_blank=True, default="")
    answers = serializers.ListField(child=serializers.CharField(max_length=500), max_length=50, default=list)


class UploadInput(Input):
    host = serializers.CharField(max_length=255)
    results = serializers.ListField(child=UploadedResultInput(), min_length=1, max_length=100)


class ExceptionInput(Input):
    reason = reason_field("Why the risk is acceptable.")
    expires_at = serializers.DateTimeField()


class ReviewInput(Input):
    confirmed = serializers.ListField(
        label="I have read the release notes, and confirm",
        child=serializers.ChoiceField([(item, f"{item.capitalize()}. {text}") for item, text in CHECKLIST.items()]),
        max_length=len(CHECKLIST),
        style={"required": True},
    )
    notes = reason_field(optional=True)


class RunChecks(Operation):
    """Check one server, one tenant, or everything. Probes go through the gateways with short-lived keys, and are not
    billed. A route that fails is closed."""

    action = runs.request_run
    input = RunInput
    title, submit = "Run the isolation checks", "Run the checks"
    intro = "Probes go through the gateways with short-lived keys, and are not billed. A route that fails is closed."
    back = "isolation:board"

    def prepare_form(self, form: Any) -> None:
        del form.fields["tenant"]
        form.initial["server"], server = self.request.GET.get("server"), form.fields["server"]
        server.empty_label, server.queryset = "All servers", Server.objects.filter(retired_at=None)


class CheckTenant(Operation):
    """A short-lived probe key sends a few random prompts as this tenant. They are not billed."""

    action = runs.request_run
    input = None
    queryset = tenants_for
    title, submit = "Check {subject.name}", "Run the checks"
    back, back_with = "isolation:tenant", "{subject.slug}"

    def perform(self, **values: Any) -> None:
        runs.request_run(actor=self.user, tenant=self.subject)


class UploadRun(Operation):
    """Keep what `saltern check` found from an outside host."""

    input = UploadInput
    permission = can_administer

    def perform(self, **values: Any) -> CheckRun:
        findings = [(result["url"], _finding(result)) for result in values["results"]]
        return runs.upload_run(actor=self.user, host=values["host"], findings=findings)


class MakeBaseline(Operation):
    """Later runs of its servers are compared with this one."""

    action = runs.make_baseline
    permission = can_secure
    queryset = runs_for
    title, submit = "Make {subject} the baseline", "Make it the baseline"
    done = "Later runs are compared with this one."

    def page_context(self, form: forms.Form) -> dict[str, Any]:
        return {
            "intro": f"Later runs of {', '.join(self.subject.vllm_versions) or 'its servers'} are compared with it."
        }


class GrantException(Operation):
    """Open the route for a while although its check was inconclusive. Refused after a failure."""

    action = routes.grant_exception
    input = ExceptionInput
    title, submit, danger = "Open {subject} by exception", "Record the exception", True
    done = "The exception for {subject} is recorded."
    intro = "Tenants will use it without proof that they are kept apart. The last check said: {subject.summary}"
    back = "isolation:board"

    def find(self, url: dict[str, Any]) -> Standing:
        return get_object_or_404(standings(), **url)

    def prepare_form(self, form: forms.Form) -> None:
        longest = routes.LONGEST_EXCEPTION.days
        days = forms.IntegerField(label="Lasts for (days)", min_value=1, max_value=longest, initial=14)
        form.fields = {"days": days, "reason": form.fields["reason"]}

    def clean_form(self, form: forms.Form) -> dict[str, Any]:
        expires_at = timezone.now() + timedelta(days=form.cleaned_data.pop("days"))
        return {**form.cleaned_data, "expires_at": expires_at}


class EndException(Operation):
    """The route closes unless it has passed."""

    action = routes.end_exception
    queryset = RouteException.objects.all()
    title, submit = "End the {subject}", "End the exception"
    done = "The exception has ended."
    intro = "{doc} The exception was granted by {subject.granted_by}: “{subject.reason}”"
    back = "isolation:board"
    impact = "This may stop requests on that route from"

    def affected(self) -> QuerySet[Tenant]:
        return tenants_of(self.subject.standing.model)


class SignRelease(Operation):
    """`confirmed` must name every item of the checklist."""

    action = releases.sign_release
    input = ReviewInput
    queryset = Release.objects.select_related("server", "previous")
    done = "The review is signed."


def _finding(result: dict[str, Any]) -> Finding:
    check, outcome = Check(result["check"]), Outcome(result["outcome"])
    return Finding(check, outcome, result["summary"], result["next_step"], evidence={"answers": result["answers"]})
