"""Operations on several tenants or requests. The page lists them, ticked, before anything is done."""

import re
from functools import cached_property
from typing import Any

from django import forms
from django.contrib import messages
from django.core.exceptions import PermissionDenied, ValidationError
from django.http import Http404, HttpResponse, QueryDict
from django.template.defaultfilters import pluralize
from django.urls import reverse
from rest_framework import serializers

from tenants import permissions
from tenants.actions import selections
from tenants.actions.selections import MAX_REQUESTS, MAX_TENANTS, Signed
from tenants.filters import TenantFilter
from tenants.models import Tenant
from tenants.operations.terms import LimitFields
from tenants.queries import approvals, inbox
from tenants.queries.comparison import compare, shown
from tenants.queries.register import tenants_for, with_terms
from tenants.terms import LIMITS, TERMS
from web.api import Input, ReasonInput
from web.operations import Operation


def _slug() -> serializers.SlugField:
    return serializers.SlugField(max_length=50)


class RevisionOfTenant(Input):
    tenant = _slug()
    revision = serializers.IntegerField(help_text="Refused with 409 unless it is the latest.")


class SigningInput(ReasonInput):
    requests = serializers.ListField(child=RevisionOfTenant(), min_length=1, max_length=MAX_REQUESTS)


class SelectionInput(ReasonInput):
    tenants = serializers.ListField(child=_slug(), min_length=1, max_length=MAX_TENANTS, help_text="Their slugs.")


class LimitsInput(SelectionInput, LimitFields):
    pass


class Forbidden(ValidationError):
    status = 403


def ticked_slugs(query: QueryDict) -> list[str]:
    return [slug for slug in query.getlist("tenant") if re.fullmatch(r"[a-z0-9-]{1,50}", slug)]


def batch_asked_for(query: QueryDict) -> int | None:
    if not (text := query.get("batch", "")):
        return None
    if not re.fullmatch(r"[0-9]{1,15}", text):
        raise Http404
    return int(text)


class TickedOperation(Operation):
    """The input `ticked` is a list of checkboxes, which the template draws in its own table."""

    ticked = ""
    on_page = False

    def prepare_form(self, form: forms.Form) -> None:
        self.on_page = True
        form.fields[self.ticked] = forms.Field(required=False, widget=forms.MultipleHiddenInput)

    def read_tick(self, value: str) -> Any:
        return value

    def clean_form(self, form: forms.Form) -> dict[str, Any]:
        if not (ticks := form.cleaned_data[self.ticked]):
            raise ValidationError("Tick at least one.")
        assert self.input is not None  # noqa: S101
        try:
            values = self.input().fields[self.ticked].run_validation([self.read_tick(tick) for tick in ticks])
        except serializers.ValidationError:
            raise ValidationError("The selection could not be read. Go back and make it again.") from None
        return {**form.cleaned_data, self.ticked: values}

    def perform(self, **values: Any) -> Any:
        try:
            return self.perform_all(**values)
        except PermissionDenied as error:
            if not self.on_page:
                raise
            # The page stays, so that the one that was refused can be unticked.
            raise Forbidden(str(error)) from None

    def perform_all(self, **values: Any) -> Any:
        return super().perform(**values)


class SignRequests(TickedOperation):
    """Sign several requests with one reason, each in the capacity that you have for it, all or none."""

    action = selections.sign_requests
    input = SigningInput
    ticked = "requests"
    template = "tenants/sign.html"
    back = "tenants:approvals"

    def read_tick(self, value: str) -> Any:
        slug, _, revision = value.partition(":")
        return {"tenant": slug, "revision": revision}

    def page_context(self, form: forms.Form) -> dict[str, Any]:
        waiting, query = inbox.waiting_for(self.user).select_related("batch"), self.request.GET
        if (batch := batch_asked_for(query)) is not None:
            waiting = inbox.in_batch(waiting, self.user, batch)
        if "tenant" in query:
            waiting = waiting.filter(tenant__slug__in=ticked_slugs(query))
        found = list(waiting[: MAX_REQUESTS + 1])
        turns = inbox.turns(self.user, found[:MAX_REQUESTS])
        compared = compare(self.user, turns)
        signable = [row.turn for row in compared.rows]
        return {
            "compared": compared,
            "has_more": len(found) > MAX_REQUESTS,
            "batches": list(dict.fromkeys(turn.request.batch for turn in signable if turn.sees_terms)),
            "capacities": sorted({turn.capacity.label for turn in signable if turn.capacity}),
            # After a refusal, one that has changed meanwhile has another token, and so comes back unticked.
            "ticks": self.request.POST.getlist("requests") if form.is_bound else [turn.token for turn in signable],
        }

    def succeeded(self, result: list[Signed]) -> HttpResponse:
        applied = sum(one.applied for one in result)
        parts = [f"You signed {len(result)} request{pluralize(len(result))}."]
        parts += [f"{applied} {pluralize(applied, 'is,are')} now approved."] * bool(applied)
        rest = len(result) - applied
        parts += [f"{rest} still wait{pluralize(rest, 's,')}."] * bool(rest)
        messages.success(self.request, " ".join(parts))
        return super().succeeded(result)

    def shown(self, result: list[Signed]) -> Any:
        return {"signed": result}


class SelectionOperation(TickedOperation):
    """Its page takes `?tenant=` for each tenant, or `?all=1` with the filters of the tenant list."""

    input = SelectionInput
    ticked = "tenants"
    template = "tenants/selection.html"

    def obstacle(self, tenant: Tenant) -> str:
        """Why the page leaves this tenant out."""
        raise NotImplementedError

    def note(self, tenant: Tenant) -> str:
        """What the page says beside it."""
        return ""

    @cached_property
    def selected(self) -> list[Tenant]:
        query, visible = self.request.GET, tenants_for(self.user).prefetch_related("maintainers")
        if "all" in query:
            filters = TenantFilter(query, visible)
            return list(filters.qs[: MAX_TENANTS + 1]) if filters.is_valid() else []
        return list(visible.filter(slug__in=ticked_slugs(query))[: MAX_TENANTS + 1])

    def perform_all(self, **values: Any) -> Any:
        slugs = set(values.pop("tenants"))
        self.tenants = list(tenants_for(self.user).prefetch_related(None).filter(slug__in=slugs))
        if missing := slugs - {tenant.slug for tenant in self.tenants}:
            raise PermissionDenied(f"{min(missing)}: Not found, or you do not have access. Nothing was changed.")
        return type(self).action(self.tenants, actor=self.user, **values)

    def page_context(self, form: forms.Form) -> dict[str, Any]:
        if len(self.selected) > MAX_TENANTS:
            return {"too_many": MAX_TENANTS}
        obstacles = {tenant: self.obstacle(tenant) for tenant in self.selected}
        rows = [(tenant, self.note(tenant)) for tenant, obstacle in obstacles.items() if not obstacle]
        return {
            "rows": rows,
            "left_out": [(tenant, obstacle) for tenant, obstacle in obstacles.items() if obstacle],
            "ticks": self.request.POST.getlist("tenants") if form.is_bound else [tenant.slug for tenant, _ in rows],
        }

    def back_url(self) -> str:
        filters = self.request.GET.copy()
        for name in set(filters) - set(TenantFilter.base_filters):
            del filters[name]
        return f"{reverse('tenants:tenants')}?{filters.urlencode()}".removesuffix("?")

    def summary(self, result: Any) -> str:
        raise NotImplementedError

    @property
    def counted(self) -> str:
        return f"{len(self.tenants)} tenant{pluralize(len(self.tenants))}"

    def succeeded(self, result: Any) -> HttpResponse:
        messages.success(self.request, self.summary(result))
        return super().succeeded(result)

    def shown(self, result: Any) -> Any:
        return {"tenants": with_terms(Tenant.objects.filter(pk__in=[tenant.pk for tenant in self.tenants]))}


class SuspendTenants(SelectionOperation):
    """This stops the traffic of every tenant named. Their keys and salts are kept, so each can be resumed."""

    action = selections.suspend_tenants
    title, submit, danger = "Suspend tenants", "Suspend the ticked tenants", True

    def obstacle(self, tenant: Tenant) -> str:
        if not permissions.can_manage(self.user, tenant):
            return str(permissions.can_manage.__doc__)
        return "" if selections.is_suspendable(tenant, self.user) else f"It is {tenant.status}."

    def note(self, tenant: Tenant) -> str:
        return ", ".join(model.name for model in tenant.allowlist.all())

    def summary(self, result: None) -> str:
        return f"Suspended {self.counted}."


class ChangeLimits(SelectionOperation):
    """A lower limit applies at once. A higher one waits for two signatures. One that you leave out stays as it is."""

    action = selections.change_limits
    input = LimitsInput
    title, submit = "Change limits", "Change the ticked tenants"

    def prepare_form(self, form: forms.Form) -> None:
        super().prepare_form(form)
        for name in LIMITS:
            form.fields[name].widget.attrs["placeholder"] = "Unchanged"
        form.fields["removed"] = forms.MultipleChoiceField(
            label="Or remove the limit on",
            choices=[(name, TERMS[name].label) for name in LIMITS],
            required=False,
            widget=forms.CheckboxSelectMultiple,
        )
        form.order_fields([*LIMITS, "removed"])

    def clean_form(self, form: forms.Form) -> dict[str, Any]:
        values = {name: value for name, value in super().clean_form(form).items() if value is not None}
        removed = values.pop("removed")
        if both := [name for name in removed if name in values]:
            raise ValidationError(dict.fromkeys(both, "Either set this limit or remove it."))
        return values | dict.fromkeys(removed)

    @cached_property
    def with_open_request(self) -> set[int]:
        return set(approvals.open_requests().filter(tenant__in=self.selected).values_list("tenant", flat=True))

    def obstacle(self, tenant: Tenant) -> str:
        if tenant.has_ended:
            return f"It is {tenant.status}."
        return "" if permissions.can_maintain(self.user, tenant) else str(permissions.can_maintain.__doc__)

    def note(self, tenant: Tenant) -> str:
        limits = [
            (TERMS[name].label, shown(name, value)) for name in LIMITS if (value := getattr(tenant, name)) is not None
        ]
        voids = " The signatures on its open request become void." * (tenant.pk in self.with_open_request)
        return (" · ".join(f"{label} {value}" for label, value in limits) or "No limits") + f".{voids}"

    def summary(self, result: int) -> str:
        waits = f" For {result}, the change waits for signatures." if result else ""
        return f"Saved the limits of {self.counted}.{waits}"
