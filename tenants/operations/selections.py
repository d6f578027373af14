"""Operations on several tenants or requests. The page lists them, ticked, before anything is done."""

import re
from collections import Counter
from functools import cached_property
from typing import Any

from django import forms
from django.contrib import messages
from django.core.exceptions import PermissionDenied, ValidationError
from django.http import Http404, HttpResponse, QueryDict
from django.template.defaultfilters import pluralize
from django.urls import reverse
from rest_framework import serializers

from audit.models import ChangeRecord
from audit.queries import changes_for
from tenants import permissions
from tenants.actions import selections
from tenants.actions.selections import MAX_REQUESTS, MAX_TENANTS, Signed
from tenants.filters import TenantFilter
from tenants.models import Status, Tenant, TenantRequest
from tenants.operations.budgets import confirm_budget
from tenants.operations.terms import LimitFields
from tenants.queries import approvals, inbox
from tenants.queries.comparison import compare, shown
from tenants.queries.register import tenants_for, with_terms
from tenants.terms import LIMITS, TERMS
from web.api import Input, ReasonInput
from web.operations import Operation
from web.times import stamp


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


class InboxOperation(TickedOperation):
    """Its page takes `?tenant=` for each request, or `?batch=`. With neither, it has all that waits for the user."""

    input = SigningInput
    ticked = "requests"
    back = "tenants:approvals"

    def read_tick(self, value: str) -> Any:
        slug, _, revision = value.partition(":")
        return {"tenant": slug, "revision": revision}

    @cached_property
    def waiting(self) -> list[TenantRequest]:
        """One more than a selection holds, if there are more."""
        waiting, query = inbox.waiting_for(self.user).select_related("batch"), self.request.GET
        if (batch := batch_asked_for(query)) is not None:
            waiting = inbox.in_batch(waiting, self.user, batch)
        if "tenant" in query:
            waiting = waiting.filter(tenant__slug__in=ticked_slugs(query))
        return list(waiting[: MAX_REQUESTS + 1])

    def ticks(self, form: forms.Form, turns: list[inbox.Turn]) -> list[str]:
        """After a refusal, one that has changed meanwhile has another token, and so comes back unticked."""
        return self.request.POST.getlist("requests") if form.is_bound else [turn.token for turn in turns]


class RejectRequests(InboxOperation):
    """Turn several requests down with one reason, all or none. Whoever asked reads the reason. A new tenant ends
    with its request, and its slug cannot be used again. Any other keeps its present terms."""

    action = selections.reject_requests
    title, submit, danger = "Reject requests", "Reject the ticked requests", True
    template = "tenants/reject.html"

    def page_context(self, form: forms.Form) -> dict[str, Any]:
        turns = inbox.turns(self.user, self.waiting[:MAX_REQUESTS])
        # A partner can only decline to share, and a review cannot be rejected. Their own pages offer what is possible.
        rejectable = [turn for turn in turns if turn.capacity and not turn.request.review]
        left_out = [turn for turn in turns if turn not in rejectable]
        return {"rows": rejectable, "left_out": left_out, "ticked": self.ticked, "ticks": self.ticks(form, rejectable)}

    def succeeded(self, result: list[Tenant]) -> HttpResponse:
        messages.success(self.request, f"You rejected {len(result)} request{pluralize(len(result))}.")
        return super().succeeded(result)

    def shown(self, result: list[Tenant]) -> Any:
        return {"rejected": [tenant.slug for tenant in result]}


class SignRequests(InboxOperation):
    """Sign several requests with one reason, each in the capacity that you have for it, all or none."""

    action = selections.sign_requests
    template = "tenants/sign.html"

    def page_context(self, form: forms.Form) -> dict[str, Any]:
        compared = compare(self.user, inbox.turns(self.user, self.waiting[:MAX_REQUESTS]))
        signable = [row.turn for row in compared.rows]
        return {
            "compared": compared,
            "has_more": len(self.waiting) > MAX_REQUESTS,
            "batches": Counter(turn.request.batch for turn in signable if turn.sees_terms).most_common(5),
            "capacities": sorted({turn.capacity.label for turn in signable if turn.capacity}),
            "ticks": self.ticks(form, signable),
        }

    def succeeded(self, result: list[Signed]) -> HttpResponse:
        applied = sum(one.applied for one in result)
        parts = [f"You signed {len(result)} request{pluralize(len(result))}."]
        if applied:
            parts.append(f"{applied} {pluralize(applied, 'is,are')} now approved.")
        if rest := len(result) - applied:
            parts.append(f"{rest} still wait{pluralize(rest, 's,')}.")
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
            "ticked": self.ticked,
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


class ResumeTenants(SelectionOperation):
    """Gateways will accept the keys of every tenant named again. One that was not yet live goes on with its checks."""

    action = selections.resume_tenants
    title, submit = "Resume tenants", "Resume the ticked tenants"

    @cached_property
    def suspensions(self) -> dict[str, ChangeRecord]:
        slugs = [tenant.slug for tenant in self.selected]
        records = changes_for(self.user).select_related(None).filter(action="tenant.suspended", tenant__in=slugs)
        return {change.tenant: change for change in records.order_by("tenant", "-number").distinct("tenant")}

    def obstacle(self, tenant: Tenant) -> str:
        if tenant.status != Status.SUSPENDED:
            return f"It is {tenant.status}."
        return "" if permissions.can_resume(self.user, tenant) else str(permissions.can_resume.__doc__)

    def note(self, tenant: Tenant) -> str:
        """So that one which was stopped for a reason of its own is not resumed with the rest unawares."""
        change = self.suspensions.get(tenant.slug)
        return f"Suspended by {change.actor} at {stamp(change.at)}: {change.reason}" if change else ""

    def summary(self, result: None) -> str:
        return f"Resumed {self.counted}."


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
        ticked = [tenant for tenant in self.selected if tenant.slug in values["tenants"]]
        confirm_budget(form, ticked, values.get("budget"))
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
        voids = " The signatures on its open request become void." if tenant.pk in self.with_open_request else ""
        return (" · ".join(f"{label} {value}" for label, value in limits) or "No limits") + f".{voids}"

    def summary(self, result: int) -> str:
        waits = f" For {result}, the change waits for signatures." if result else ""
        return f"Saved the limits of {self.counted}.{waits}"
