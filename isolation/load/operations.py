from decimal import Decimal
from functools import cached_property
from typing import Any

from django import forms
from django.core.exceptions import ValidationError
from rest_framework import serializers

from isolation.actions import load_tests as actions
from isolation.load.planning import ASSUMED, MAX_RPM
from isolation.models import LoadTest
from tenants.models import Server, Status, Tenant
from tenants.models.servers import validate_slug
from web.api import Input, Named, reason_field
from web.forms import STAFF_READERS, form_for, posted
from web.operations import Operation

MAX_TOKENS = 1_000_000
#: The tenants that the page names as sharing the server.
_NAMED = 5


class WorkloadInput(Input):
    name = serializers.CharField(
        label="Tenant", max_length=50, validators=[validate_slug], help_text="A tenant's slug, or any for one to come."
    )
    rpm = serializers.IntegerField(label="Requests a minute", min_value=1, max_value=MAX_RPM)
    prompt_tokens = serializers.IntegerField(min_value=1, max_value=MAX_TOKENS)
    output_tokens = serializers.IntegerField(min_value=0, max_value=MAX_TOKENS)
    objective_ms = serializers.IntegerField(
        label="Objective, ms",
        min_value=1,
        max_value=60_000,
        required=False,
        allow_null=True,
        help_text="By default the tenant's own.",
    )
    concurrency = serializers.IntegerField(
        label="Limit at once",
        min_value=1,
        max_value=MAX_RPM,
        required=False,
        allow_null=True,
        help_text="To try a limit on requests at once. By default the tenant's own.",
    )
    model = serializers.CharField(
        max_length=200, required=False, allow_blank=True, help_text="By default the one that it uses most."
    )


class LoadTestInput(Input):
    server = Named("name", Server.objects.all(), "No server has that name.")
    seconds = serializers.IntegerField(
        min_value=1,
        max_value=actions.MAX_SECONDS,
        default=actions.USUAL_SECONDS,
        initial=actions.USUAL_SECONDS,
        help_text=f"How long all send together, up to {actions.MAX_SECONDS}. Their turns alone follow.",
    )
    factor = serializers.DecimalField(
        max_digits=5,
        decimal_places=2,
        min_value=Decimal("0.01"),
        max_value=Decimal(100),
        default=Decimal(1),
        initial=Decimal(1),
        help_text="Multiplies each tenant's rate, up to its limits.",
    )
    workloads = serializers.ListField(
        child=WorkloadInput(),
        max_length=actions.MAX_ENTERED,
        required=False,
        help_text="For tenants that are new, or whose usage will change.",
    )
    reason = reason_field(readers=STAFF_READERS)


class RunLoadTest(Operation):
    """Sends synthetic prompts through the gateways, at the rate and lengths of each tenant's busiest hour of the last
    week: first all together, then each alone. Nothing is billed, or counted against a tenant's limits."""

    action = actions.request_load_test
    input = LoadTestInput
    title, submit = "Run a load test", "Start the load test"
    template = "isolation/load_test_form.html"
    back = "isolation:load-tests"

    @cached_property
    def earlier(self) -> LoadTest | None:
        """The test that `?like=` names, to run again."""
        try:
            return LoadTest.objects.filter(pk=self.request.GET.get("like")).first()
        except ValidationError:
            return None

    @cached_property
    def rows(self) -> list[forms.Form]:
        """A form for each workload that may be entered. One that is left empty is no error."""
        data, options = posted(self.request), {"empty_permitted": True, "use_required_attribute": False}
        entered = self.earlier.entered if self.earlier and data is None else []
        initial: list[dict[str, Any]] = [*entered, *[{}] * (actions.MAX_ENTERED - len(entered))]
        rows = [form_for(WorkloadInput, data, prefix=f"w{n}", initial=row, **options) for n, row in enumerate(initial)]
        for field in (field for row in rows for field in row.fields.values()):
            field.help_text = ""
        return rows

    def prepare_form(self, form: Any) -> None:
        del form.fields["workloads"]
        form.fields["server"].queryset = Server.objects.filter(retired_at=None)
        form.initial["server"] = self.request.GET.get("server")
        names_its_tenants = {"hx-get": self.request.path, "hx-select": "#warning", "hx-target": "#warning"}
        form.fields["server"].widget.attrs |= {**names_its_tenants, "hx-swap": "outerHTML"}
        if earlier := self.earlier:
            form.initial |= {"server": earlier.server.name, "seconds": earlier.seconds, "factor": earlier.factor}

    def clean_form(self, form: forms.Form) -> dict[str, Any]:
        if not all(row.is_valid() for row in self.rows):
            raise ValidationError("Correct the entered tenants below.")
        return {**form.cleaned_data, "workloads": [row.cleaned_data for row in self.rows if row.cleaned_data]}

    def page_context(self, form: forms.Form) -> dict[str, Any]:
        used = [
            number for number, row in enumerate(self.rows, 1) if row.initial or (row.is_bound and row.has_changed())
        ]
        shown = max(used, default=0) + 1
        rows = {"rows": self.rows[:shown], "more_rows": self.rows[shown:]}
        return {**rows, "assumed": ASSUMED, "warning": _warning(form["server"].value())}


class StopLoadTest(Operation):
    """Its keys are withdrawn and its open requests are closed. What it has measured so far is kept."""

    action = actions.stop_load_test
    input = None
    queryset = LoadTest.objects.all()
    title, submit, danger = "Stop {subject}", "Stop", True
    done = "The load test is stopped."


def _warning(name: str | None) -> str:
    general = "The load is real: the server's live tenants may wait longer or be refused while it runs."
    live = Tenant.objects.filter(status=Status.LIVE, allowlist__server__name=(name or "").replace("\0", "")).distinct()
    if not (count := live.count()):
        return general
    more = f" and {count - _NAMED:,} more" if count > _NAMED else ""
    return f"{general} On {name}: {', '.join(live.values_list('slug', flat=True)[:_NAMED])}{more}."
