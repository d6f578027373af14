from collections.abc import Callable
from typing import Any

from django.core.exceptions import ValidationError
from django.forms.utils import pretty_name
from django.http import HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.urls import reverse
from django.views.decorators.http import require_safe

from audit.actors import require
from audit.queries import Difference, differences
from tenants import permissions
from tenants.actions import signing
from tenants.forms.terms import RevisionForm, TermsForm
from tenants.models import Person, Signature, TenantRequest
from tenants.queries import approvals, register
from tenants.queries.people import security_owners
from tenants.queries.policy import clashes
from tenants.terms import LIMITS, Terms
from web.forms import action_page, posted
from web.paging import page_of
from web.templatetags.display import plain

Capacity = Signature.Capacity

ANSWERS: dict[str, Callable[..., None]] = {
    "approve": signing.approve,
    "confirm": signing.confirm_isolation,
    "reject": signing.reject,
    "withdraw": signing.withdraw,
}
SHARING_ANSWERS: dict[str, Callable[..., None]] = {"agree": signing.agree_to_share, "decline": signing.decline_to_share}


@require_safe
def waiting(request: Any) -> HttpResponse:
    page = page_of(approvals.requests_for(request.user), request)
    shown = [row.pk for row in page.rows]
    context = {
        "page": page,
        "lack_owner": set(approvals.lacking(Capacity.OWNER).filter(pk__in=shown)),
        "lack_security": set(approvals.lacking(Capacity.SECURITY).filter(pk__in=shown)),
        "mine": set(approvals.awaiting(request.user).filter(pk__in=shown)),
    }
    return render(request, "tenants/approvals.html", context)


def approval(request: Any, slug: str) -> HttpResponse:
    viewer = request.user
    tenant = register.tenant_for(viewer, slug)
    asked = approvals.open_request(tenant)
    if asked is None:
        return redirect(tenant)
    lines, current = approvals.lines(asked), register.terms_of(tenant)
    return action_page(
        request,
        RevisionForm(posted(request), initial={"revision": tenant.revision}),
        lambda **fields: _chosen(request, ANSWERS)(tenant, actor=viewer, **fields),
        then=lambda _: tenant.get_absolute_url() if _still_sees(viewer, slug) else reverse("overview"),
        done="Your answer is recorded.",
        template="tenants/approval.html",
        tenant=tenant,
        asked=asked,
        lines=lines,
        rows=_comparison(viewer, current, asked.terms),
        hides_a_change="never_share" in viewer.hidden_fields and current.never_share != asked.terms.never_share,
        can_edit=permissions.can_manage(viewer, tenant),
        clashes=[clash.told_to(viewer) for clash in clashes(tenant, asked.terms)],
        void=asked.signatures.exclude(revision=tenant.revision).filter(partner=None).select_related("person"),
        may=_answers_open_to(viewer, asked, lines),
        nobody_can_confirm=not any(permissions.can_confirm(person, asked) for person in security_owners()),
    )


def sharing_request(request: Any, slug: str, pk: int) -> HttpResponse:
    """A partner's owner sees the name of the tenant that asks, and nothing else of it."""
    partner = register.tenant_for(request.user, slug)
    require(request.user, permissions.can_agree_to_share, partner)
    asked = get_object_or_404(approvals.asking_to_share_with(partner), pk=pk)
    return action_page(
        request,
        RevisionForm(posted(request), initial={"revision": asked.tenant.revision}),
        lambda **fields: _chosen(request, SHARING_ANSWERS)(asked, partner, actor=request.user, **fields),
        then=partner.get_absolute_url(),
        done="Your answer is recorded.",
        template="tenants/sharing_request.html",
        title=f"Share a cache with {asked.tenant.name}?",
        intro=f"{asked.tenant.name} asks to join {partner.name} in the sharing group {partner.group}. Members reuse "
        "each other's cached prompts, and can therefore find out by timing what the others have sent. When it joins, "
        "every member gets a new salt and starts with a cold cache.",
    )


def _comparison(viewer: Person, current: Terms, wanted: Terms) -> list[Difference]:
    """Every term in the form's words, those that would change first."""

    def shown(name: str, value: Any) -> str:
        return "No limit" if name in LIMITS and value is None else plain(value)

    rows = sorted(differences(viewer, current.values(), wanted.values()), key=lambda row: row.before == row.after)
    labels = {name: field.label or pretty_name(name) for name, field in TermsForm.base_fields.items()}
    return [Difference(str(labels[r.field]), shown(r.field, r.before), shown(r.field, r.after)) for r in rows]


def _chosen(request: Any, answers: dict[str, Callable[..., None]]) -> Callable[..., None]:
    try:
        return answers[request.POST["answer"]]
    except KeyError:
        raise ValidationError("Answer with one of the buttons.") from None


def _still_sees(viewer: Person, slug: str) -> bool:
    """Someone who declines to take a tenant over loses sight of it."""
    return register.tenants_for(Person.objects.get(pk=viewer.pk)).filter(slug=slug).exists()


def _answers_open_to(viewer: Person, asked: TenantRequest, lines: list[approvals.Line]) -> set[str]:
    unsigned = {line.capacity for line in lines if line.signature is None}
    can_turn_down = not asked.review or asked.terms != register.terms_of(asked.tenant)
    may = {
        "approve": Capacity.OWNER in unsigned and permissions.can_approve(viewer, asked),
        "confirm": Capacity.SECURITY in unsigned and permissions.can_confirm(viewer, asked),
        "reject": can_turn_down and permissions.can_reject(viewer, asked),
        "withdraw": can_turn_down and permissions.can_withdraw(viewer, asked),
    }
    return {answer for answer, allowed in may.items() if allowed}
