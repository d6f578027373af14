from functools import cached_property
from typing import Any

from django import forms
from django.core.exceptions import ValidationError
from django.db.models import QuerySet
from django.urls import reverse
from django.utils.text import slugify
from rest_framework import serializers

from audit.actors import require
from rotation.actions import emergencies, findings, rotate
from rotation.actions.requests import rotate_tenants
from rotation.announcements import COLD_CACHE
from rotation.models import OPEN, Comparison, Emergency, Finding, Rotation
from rotation.queries import rotations as queries
from rotation.queries.findings import needing_remedy
from tenants.models import Server, Tenant
from tenants.models.register import APPROVED
from tenants.operations.selections import SelectionOperation
from tenants.permissions import can_secure
from tenants.queries.register import tenants_for
from web.api import Input, Named, ReasonInput, reason_field
from web.forms import STAFF_READERS
from web.operations import Operation

REVIEW_LENGTH = 4000
SCOPES = {"tenant": "One tenant", "server": "Every tenant on one server", "everyone": "Everyone"}


def tenant_field(**options: Any) -> Named:
    """Typed, because a list of ten thousand would make the page slow and be of no use."""
    approved = Tenant.objects.filter(status__in=APPROVED)
    return Named("slug", approved, "No approved tenant has that slug.", typed=True, required=False, **options)


class RotateInput(ReasonInput):
    emergency = serializers.BooleanField(default=False, help_text="As `POST emergencies/` for this tenant.")


class EmergencyInput(Input):
    tenant = tenant_field(label="Tenant slug")
    server = Named("name", Server.objects.all(), "No server has that name.", required=False)
    revoke_keys = serializers.BooleanField(
        label="Revoke their keys too",
        default=False,
        help_text="Their programs stop working until the owners issue new keys. This cannot be undone.",
    )
    reason = reason_field(readers="Staff can read it. So can the tenant's people, if it is for one tenant.")
    confirmation = serializers.CharField(
        label="Type to confirm", max_length=100, help_text="The tenant's slug, the server's name, or “everyone”."
    )


class EmergencyReviewInput(Input):
    review = serializers.CharField(
        label="What happened, what was exposed, and what follows from it",
        max_length=REVIEW_LENGTH,
        help_text=STAFF_READERS,
        style={"widget": forms.Textarea({"rows": 5})},
    )


class RemedyInput(ReasonInput):
    findings = serializers.ListField(child=serializers.UUIDField(), min_length=1, max_length=20_000)


class SaltOperation(Operation):
    """Done by a security owner. To anyone else, another's tenant is still one that does not exist."""

    queryset = tenants_for
    back, back_with = "rotation:tenant", "{subject.slug}"

    def find(self, url: dict[str, Any]) -> Tenant:
        tenant = super().find(url)
        require(self.user, can_secure)
        return tenant


class Rotate(SaltOperation):
    """Rotate the tenant's salt now, as a security owner."""

    action = rotate
    urgent = True
    input = RotateInput
    title, submit = "Rotate the salt of {subject.name}", "Rotate now"
    intro = COLD_CACHE
    template = "rotation/rotate.html"

    def prepare_form(self, form: forms.Form) -> None:
        del form.fields["emergency"]


class RotateTenants(SelectionOperation):
    """Rotate the salts of several tenants now. No request fails, but all their caches go cold together."""

    action = rotate_tenants
    title, submit = "Rotate salts", "Rotate the ticked tenants"

    @cached_property
    def rotating(self) -> set[int]:
        running = Rotation.objects.filter(status__in=OPEN, salt__in=[tenant.salt_id for tenant in self.selected])
        return set(running.values_list("salt", flat=True))

    def obstacle(self, tenant: Tenant) -> str:
        if not tenant.is_approved:
            return f"It is {tenant.status}, so it has no salt."
        return "A rotation is already under way." if tenant.salt_id in self.rotating else ""

    def note(self, tenant: Tenant) -> str:
        return f"Every tenant of the sharing group {tenant.group} gets the new salt." if tenant.group else ""

    def summary(self, result: list[Rotation]) -> str:
        return f"The rotation has started for {self.counted}."

    def next_url(self, result: list[Rotation]) -> str:
        return reverse("rotation:rotations")

    def shown(self, result: list[Rotation]) -> Any:
        return {"rotations": queries.rotations_for(self.user).filter(pk__in=[rotation.pk for rotation in result])}


class DeclareEmergency(Operation):
    """Replace the salts of one tenant, of all on a server, or of everyone. Gateways stop using the old salts at once,
    whatever the windows and freezes, and all these caches go cold together. Tenants that share a cache with them get
    new salts too. A review must be signed afterwards."""

    action = emergencies.declare
    urgent = True
    input = EmergencyInput
    permission = can_secure
    title = "Declare an emergency"
    template = "rotation/declare.html"
    back = "rotation:rotations"
    impact = "This empties the caches of these tenants, and revoking their keys stops them:"

    def affected(self) -> QuerySet[Tenant] | None:
        """By what the form holds so far. The page asks again whenever that changes."""
        given = self.request.POST or self.request.GET
        approved = Tenant.objects.filter(status__in=APPROVED)
        scope = given.get("scope") or next((scope for scope in ("tenant", "server") if scope in given), "")
        name = slugify(given.get(scope, ""))
        if scope == "everyone":
            return approved
        if scope == "server" and name:
            return approved.filter(pk__in=approved.filter(allowlist__server__name=name))
        return approved.filter(slug=name) if scope == "tenant" and approved.filter(slug=name).exists() else None

    def perform(self, **values: Any) -> Emergency:
        emergencies.confirm(values.pop("confirmation"), values.get("tenant"), values.get("server"))
        return super().perform(**values)

    def prepare_form(self, form: forms.Form) -> None:
        named = {scope: self.request.GET[scope] for scope in ("tenant", "server") if scope in self.request.GET}
        form.initial = {**named, "scope": next(iter(named), "tenant")}
        form.fields["scope"] = forms.ChoiceField(label="Replace the salts of", choices=SCOPES, widget=forms.RadioSelect)
        form.order_fields(["scope", "tenant", "server", "revoke_keys", "reason"])
        # The page hides the fields of other scopes, so what was left in them does not count.
        hidden = {"tenant", "server"} - {form.data.get("scope")}
        form.data = {name: value for name, value in form.data.items() if name not in hidden}

    def clean_form(self, form: forms.Form) -> dict[str, Any]:
        if (scope := form.cleaned_data.pop("scope")) != "everyone" and not form.cleaned_data[scope]:
            raise ValidationError({scope: f"Name the {scope}."})
        return form.cleaned_data


class ReviewEmergency(Operation):
    """Sign the review, once the new salts are live."""

    action = emergencies.sign_review
    input = EmergencyReviewInput
    permission = can_secure
    queryset = queries.emergencies()
    title, submit = "Review the {subject}", "Sign review"
    done = "The review is signed."
    intro = "Declared by {subject.declared_by}: {subject.reason}"


class CompareWithVault(Operation):
    """Have the worker compare the register with Vault now."""

    action = findings.request_comparison
    input = None
    title, submit = "Compare with Vault", "Compare now"
    back = "rotation:vault"

    def shown(self, result: None) -> Comparison:
        return Comparison.latest()


class Remedy(Operation):
    """Replace missing and overwritten salts in one emergency, and have left-over ones destroyed."""

    input = RemedyInput
    permission = can_secure
    queryset = Finding.objects.all()
    submit, danger = "Apply remedy", True
    done = "The remedy is under way."
    back = "rotation:vault"

    def perform(self, **values: Any) -> None:
        chosen = list(Finding.objects.filter(pk__in=values["findings"]))
        if unknown := set(values["findings"]) - {finding.pk for finding in chosen}:
            raise ValidationError({"findings": f"There is no finding {min(unknown)}."})
        findings.remedy(chosen, actor=self.user, reason=values["reason"])

    def prepare_form(self, form: forms.Form) -> None:
        """For this finding, or with `?earlier` for every one up to it: never for one that the person has not seen."""
        del form.fields["findings"]
        earlier = needing_remedy().filter(noticed_at__lte=self.subject.noticed_at)
        self.chosen = list(earlier) if "earlier" in self.request.GET else [self.subject]

    def clean_form(self, form: forms.Form) -> dict[str, Any]:
        return {**form.cleaned_data, "findings": [finding.pk for finding in self.chosen]}

    def page_context(self, form: forms.Form) -> dict[str, Any]:
        count, replaced = len(self.chosen), sum(1 for finding in self.chosen if finding.salt_id)
        title = f"Remedy {self.subject if count == 1 else f'{count} findings'}"
        return {"title": title, "intro": _consequences(replaced, count - replaced)}


def _consequences(replaced: int, destroyed: int) -> str:
    def salts(count: int, kind: str = "salt") -> str:
        return f"One {kind} is" if count == 1 else f"{count:,} {kind}s are"

    cold = f"{salts(replaced)} replaced at once, as an emergency. The tenants' caches go cold. "
    gone = f"{salts(destroyed, 'left-over salt')} destroyed for good, once every gateway holds the newest config."
    return (cold if replaced else "") + (gone if destroyed else "")
