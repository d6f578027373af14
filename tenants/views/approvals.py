from collections.abc import Mapping
from typing import Any

from django import forms
from django.contrib import messages
from django.core.exceptions import NON_FIELD_ERRORS, ValidationError
from django.http import Http404, HttpResponse
from django.shortcuts import redirect
from django.urls import reverse

from audit.errors import Conflict
from audit.models import ChangeRecord
from audit.queries import Difference, changes_for, differences, differences_in
from tenants import permissions
from tenants.models import Person, Signature, TenantRequest
from tenants.operations.approvals import (
    AgreeToShare,
    Answer,
    Approve,
    ConfirmIsolation,
    DeclineToShare,
    Reject,
    SharingAnswer,
    Withdraw,
)
from tenants.operations.selections import batch_asked_for
from tenants.queries import approvals, inbox, register, replacements
from tenants.queries.comparison import Cautions, shown
from tenants.queries.outcomes import latest_outcome
from tenants.queries.people import security_owners
from tenants.queries.policy import violations
from tenants.terms import TERMS, Terms
from web.operations import Operation
from web.paging import page_of
from web.views import page_view

Capacity = Signature.Capacity
MAX_EDITS_SHOWN = 5


@page_view("tenants/approvals.html")
def waiting(request: Any) -> dict[str, Any]:
    """It opens on what waits for the viewer, unless nothing does."""
    viewer, batch, show = request.user, batch_asked_for(request.GET), request.GET.get("show")
    yours, listed = inbox.waiting_for(viewer), approvals.requests_for(viewer).order_by("opened_at", "pk")
    if batch is not None:
        yours, listed = inbox.in_batch(yours, viewer, batch), inbox.in_batch(listed, viewer, batch)
    for_you = batch is None and (show == "yours" or (show != "all" and yours.exists()))
    page = page_of(yours if for_you else listed, request)
    turns, due = inbox.turns(viewer, page.rows), dict(inbox.batches(yours, viewer))
    on_page = [row.pk for row in page.rows]
    batches = due.items() if for_you else inbox.batches(listed, viewer)
    return {
        "page": page,
        "turns": turns,
        "any_due": any(turn.is_due for turn in turns),
        "for_you": for_you,
        "batch": batch,
        "replacements": [] if batch else replacements.awaiting(viewer),
        "batches": [(filed, count, due.get(filed)) for filed, count in batches],
        "lack_owner": set(approvals.lacking(Capacity.OWNER).filter(pk__in=on_page)),
        "lack_handover": set(approvals.lacking(Capacity.HANDOVER).filter(pk__in=on_page)),
        "lack_security": set(approvals.lacking(Capacity.SECURITY).filter(pk__in=on_page)),
    }


class Approval(Answer):
    """One page with a button for each answer."""

    answers = {"approve": Approve, "confirm": ConfirmIsolation, "reject": Reject, "withdraw": Withdraw}
    template = "tenants/approval.html"

    def page(self) -> HttpResponse:
        if (asked := approvals.open_request(self.subject)) is None:
            return self._closed()
        self.asked = asked
        response = super().page()
        closed_meanwhile = response.status_code == Conflict.status and not approvals.open_request(self.subject)
        return self._closed() if closed_meanwhile else response

    def _closed(self) -> HttpResponse:
        outcome = latest_outcome(self.subject)
        how = f"was already {outcome.state} by {outcome.by}" if outcome else "is closed"
        lost = "Your answer was not recorded. " if self.request.method == "POST" else ""
        messages.warning(self.request, f"{lost}The request {how}.")
        return redirect(self.subject)

    def perform(self, **values: Any) -> None:
        _chosen(self.request, self.answers)(self.request, slug=self.subject.slug).perform(**values)

    def succeeded(self, result: None) -> HttpResponse:
        # Someone who declines to take a tenant over can no longer see it.
        visible = register.tenants_for(Person.objects.get(pk=self.user.pk)).filter(pk=self.subject.pk)
        return _redirect_to_next(self.request, self.asked, self.back_url() if visible.exists() else reverse("overview"))

    def page_context(self, form: forms.Form) -> dict[str, Any]:
        viewer, tenant, asked = self.user, self.subject, self.asked
        lines, current = approvals.lines(asked), register.terms_of(tenant)
        void = asked.signatures.exclude(revision=tenant.revision, voided_at=None)
        if is_stale := form.is_bound and form.cleaned_data.get("revision") not in (None, tenant.revision):
            # The page now shows the present terms, so the next answer is to those.
            form.data = {**self.request.POST.dict(), "revision": tenant.revision}
            form.errors.pop(NON_FIELD_ERRORS, None)
        return {
            "tenant": tenant,
            "asked": asked,
            "is_stale": is_stale,
            "history": _history(viewer, asked),
            "lines": lines,
            "rows": _comparison(viewer, current, asked.terms),
            "hides_a_change": "never_share" in viewer.hidden_fields and current.never_share != asked.terms.never_share,
            "can_edit": permissions.can_maintain(viewer, tenant),
            "cautions": Cautions(viewer, [asked]).of(asked, current),
            "turn": inbox.turns(viewer, [asked])[0],
            "violations": [violation.message_for(viewer) for violation in violations(tenant, asked.terms)],
            "void": void.filter(partner=None).select_related("person"),
            "may": _answers_open_to(viewer, asked),
            "nobody_can_confirm": not any(permissions.can_confirm(person, asked) for person in security_owners()),
        }


class SharingRequest(SharingAnswer):
    """A partner's owner sees the name, slug and owner of the tenant that asks. Anyone can take a name."""

    answers = {"agree": AgreeToShare, "decline": DeclineToShare}
    title = "Share a cache with {subject.tenant.name}?"
    template = "tenants/sharing_request.html"

    def find(self, url: dict[str, Any]) -> Any:
        try:
            return super().find(url)
        except Http404:
            if not hasattr(self, "partner"):
                raise
            return None

    def page(self) -> HttpResponse:
        if self.subject is None:
            lost = "Your answer was not recorded. " if self.request.method == "POST" else ""
            messages.warning(self.request, f"{lost}That request to share a cache was answered, changed or withdrawn.")
            return redirect("tenants:approvals")
        return super().page()

    def succeeded(self, result: None) -> HttpResponse:
        return _redirect_to_next(self.request, self.subject, self.back_url())

    def prepare_form(self, form: forms.Form) -> None:
        form.initial["revision"] = self.subject.tenant.revision

    def perform(self, **values: Any) -> None:
        _chosen(self.request, self.answers)(self.request, slug=self.partner.slug, pk=self.subject.pk).perform(**values)

    def back_url(self) -> str:
        return self.partner.get_absolute_url()

    def page_context(self, form: forms.Form) -> dict[str, Any]:
        return {
            "intro": f"{self.subject.tenant.name} (slug {self.subject.tenant.slug}, owned by {self.subject.approver}) "
            f"asks to join {self.partner.name} in the sharing group {self.partner.group}. "
            "Members reuse each other's cached prompts, and can therefore find out by timing "
            "what the others have sent. When it joins, every member gets a new salt and starts with a cold cache."
        }


def _redirect_to_next(request: Any, answered: TenantRequest, otherwise: str) -> HttpResponse:
    following = inbox.next_turn(request.user, after=answered)
    more = "This is the next that waits for you." if following else "Nothing else waits for you."
    messages.success(request, f"Your answer for {answered.tenant.name} is recorded. {more}")
    return redirect(following.url if following else otherwise)


def _comparison(viewer: Person, current: Terms, wanted: Terms) -> list[Difference]:
    """Every term in the form's words, those that would change first."""
    rows = sorted(differences(viewer, current.values(), wanted.values()), key=lambda row: row.before == row.after)
    return [Difference(TERMS[r.field].label, shown(r.field, r.before), shown(r.field, r.after)) for r in rows]


def _history(viewer: Person, asked: TenantRequest) -> list[tuple[ChangeRecord, list[Difference]]]:
    """Why it was opened, and its latest edits. Empty if it has none, since the request itself then says why."""
    records = changes_for(viewer).filter(tenant=asked.tenant.slug, at__gte=asked.opened_at)
    if not (edits := list(records.filter(action="request.edited")[:MAX_EDITS_SHOWN])):
        return []
    opening = records.filter(action__in=["tenant.requested", "request.opened"])
    return [*((each, []) for each in opening), *((each, differences_in(viewer, each)) for each in reversed(edits))]


def _chosen(request: Any, answers: Mapping[str, type[Operation]]) -> type[Operation]:
    try:
        return answers[request.POST["answer"]]
    except KeyError:
        raise ValidationError("Answer with one of the buttons.") from None


def _answers_open_to(viewer: Person, asked: TenantRequest) -> set[str]:
    can_sign = approvals.capacity_of(viewer, asked) is not None
    can_turn_down = not asked.review or asked.terms != register.terms_of(asked.tenant)
    may = {
        "approve": can_sign and not permissions.can_confirm(viewer, asked),
        "confirm": can_sign and permissions.can_confirm(viewer, asked),
        "reject": can_turn_down and permissions.can_reject(viewer, asked) and viewer not in asked.authors.all(),
        "withdraw": can_turn_down and permissions.can_withdraw(viewer, asked),
    }
    return {answer for answer, allowed in may.items() if allowed}
