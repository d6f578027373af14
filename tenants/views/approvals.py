from collections.abc import Mapping
from typing import Any

from django import forms
from django.core.exceptions import ValidationError
from django.http import HttpResponse
from django.shortcuts import redirect
from django.urls import reverse

from audit.queries import Difference, differences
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
from tenants.queries import approvals, register
from tenants.queries.people import security_owners
from tenants.queries.policy import violations
from tenants.terms import TERMS, Terms
from web.operations import Operation
from web.paging import page_of
from web.templatetags.display import plain
from web.views import page_view

Capacity = Signature.Capacity


@page_view("tenants/approvals.html")
def waiting(request: Any) -> dict[str, Any]:
    page = page_of(approvals.requests_for(request.user), request)
    shown = [row.pk for row in page.rows]
    return {
        "page": page,
        "lack_owner": set(approvals.lacking(Capacity.OWNER).filter(pk__in=shown)),
        "lack_handover": set(approvals.lacking(Capacity.HANDOVER).filter(pk__in=shown)),
        "lack_security": set(approvals.lacking(Capacity.SECURITY).filter(pk__in=shown)),
        "mine": set(approvals.awaiting(request.user).filter(pk__in=shown)),
    }


class Approval(Answer):
    """One page with a button for each answer."""

    answers = {"approve": Approve, "confirm": ConfirmIsolation, "reject": Reject, "withdraw": Withdraw}
    done = "Your answer is recorded."
    template = "tenants/approval.html"

    def page(self) -> HttpResponse:
        if (asked := approvals.open_request(self.subject)) is None:
            return redirect(self.subject)
        self.asked = asked
        return super().page()

    def perform(self, **values: Any) -> None:
        _chosen(self.request, self.answers)(self.request, slug=self.subject.slug).perform(**values)

    def next_url(self, result: None) -> str:
        """Someone who declines to take a tenant over can no longer see it."""
        visible = register.tenants_for(Person.objects.get(pk=self.user.pk)).filter(pk=self.subject.pk)
        return self.back_url() if visible.exists() else reverse("overview")

    def page_context(self, form: forms.Form) -> dict[str, Any]:
        viewer, tenant, asked = self.user, self.subject, self.asked
        lines, current = approvals.lines(asked), register.terms_of(tenant)
        void = asked.signatures.exclude(revision=tenant.revision, voided_at=None)
        return {
            "tenant": tenant,
            "asked": asked,
            "lines": lines,
            "rows": _comparison(viewer, current, asked.terms),
            "hides_a_change": "never_share" in viewer.hidden_fields and current.never_share != asked.terms.never_share,
            "can_edit": permissions.can_manage(viewer, tenant),
            "violations": [violation.message_for(viewer) for violation in violations(tenant, asked.terms)],
            "void": void.filter(partner=None).select_related("person"),
            "may": _answers_open_to(viewer, asked),
            "nobody_can_confirm": not any(permissions.can_confirm(person, asked) for person in security_owners()),
        }


class SharingRequest(SharingAnswer):
    """A partner's owner sees the name, slug and owner of the tenant that asks. Anyone can take a name."""

    answers = {"agree": AgreeToShare, "decline": DeclineToShare}
    title = "Share a cache with {subject.tenant.name}?"
    done = "Your answer is recorded."
    template = "tenants/sharing_request.html"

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


def _comparison(viewer: Person, current: Terms, wanted: Terms) -> list[Difference]:
    """Every term in the form's words, those that would change first."""

    def shown(name: str, value: Any) -> str:
        return TERMS[name].empty if value is None else plain(value)

    rows = sorted(differences(viewer, current.values(), wanted.values()), key=lambda row: row.before == row.after)
    return [Difference(TERMS[r.field].label, shown(r.field, r.before), shown(r.field, r.after)) for r in rows]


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
        "reject": can_turn_down and permissions.can_reject(viewer, asked),
        "withdraw": can_turn_down and permissions.can_withdraw(viewer, asked),
    }
    return {answer for answer, allowed in may.items() if allowed}
