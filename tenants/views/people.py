from collections.abc import Callable
from functools import partial
from typing import Any

from django import forms
from django.http import Http404, HttpResponse
from django.shortcuts import render
from django.urls import reverse
from django.views.decorators.http import require_safe

from audit.actors import can_see_all, require
from tenants.actions import people as actions
from tenants.actions.tokens import can_issue_token
from tenants.filters import PersonFilter
from tenants.forms.people import AutomationForm, DutyForm, PersonForm, RolesForm
from tenants.models import Person, Role
from tenants.permissions import can_administer, can_secure
from tenants.queries import people as queries
from tenants.queries.duties import posts
from tenants.views.tokens import listing
from web.forms import ReasonForm, action_page, posted
from web.paging import page_of

#: The person page lists no more than this of each kind of thing.
SHOWN = 20


def _page_url(person: Person) -> str:
    return reverse("tenants:person", args=[person.pk])


@require_safe
def people(request: Any) -> HttpResponse:
    filters = PersonFilter(request.GET, queries.people_for(request.user))
    page = page_of(filters.qs, request)
    rows = [(person, queries.state_of(person)) for person in page.rows]
    return render(request, "people/people.html", {"page": page, "rows": rows, "filters": filters.form})


@require_safe
def person(request: Any, pk: int) -> HttpResponse:
    found = queries.person_for(request.user, pk)
    ties = queries.ties_of(found, SHOWN + 1)
    context = {
        "person": found,
        "state": queries.state_of(found),
        "roles": [role for role in Role if role in found.granted_roles + found.provider_roles],
        "ties": ties[:SHOWN],
        "more_ties": len(ties) > SHOWN,
        "changes": queries.changes_about(found)[:8],
        "can_transfer": can_administer(request.user),
        "can_issue": found.is_active and can_issue_token(request.user, found),
        **listing(found, request),
    }
    if not found.is_active:
        context["keys_seen"] = queries.keys_seen_by(found)[:SHOWN]
        context["tokens_seen"] = queries.automation_tokens_seen_by(found)[:SHOWN]
    return render(request, "people/person.html", context)


def add_person(request: Any) -> HttpResponse:
    require(request.user, can_secure)
    return action_page(
        request,
        PersonForm(posted(request)),
        partial(actions.add_person, actor=request.user),
        then=_page_url,
        done="The person is listed, and can now sign in.",
        title="Add a person",
        intro="They are linked to their account at the provider when they first sign in with this address.",
        submit="Add person",
        back=reverse("tenants:people"),
    )


def add_automation(request: Any) -> HttpResponse:
    require(request.user, can_secure)
    return action_page(
        request,
        AutomationForm(posted(request)),
        partial(actions.add_automation, actor=request.user),
        then=_page_url,
        done="The account is listed. Issue it a token next.",
        title="Add an automation account",
        intro="A program uses it through API tokens. It cannot sign in, sign a request, own a tenant or hold a duty.",
        submit="Add account",
        back=reverse("tenants:people"),
    )


def roles(request: Any, pk: int) -> HttpResponse:
    found = _person_to_change(request, pk)
    return _change(
        request,
        found,
        actions.grant_roles,
        RolesForm(posted(request), initial={"roles": found.granted_roles}),
        done="The roles are saved.",
        title=f"Roles of {found}",
        intro="These apply at once. A role that a group of the provider gives can only be taken away there.",
        submit="Save roles",
    )


def deactivate(request: Any, pk: int) -> HttpResponse:
    found = _person_to_change(request, pk)
    return _change(
        request,
        found,
        actions.deactivate,
        done=f"{found} is deactivated.",
        title=f"Deactivate {found}",
        intro="Their sessions end and their API tokens are revoked at once. Their signatures stand. Their tenants keep "
        "serving, and are flagged for a new owner and new keys. Their duties fall vacant.",
        submit="Deactivate",
        danger=True,
    )


def reactivate(request: Any, pk: int) -> HttpResponse:
    found = _person_to_change(request, pk)
    return _change(
        request,
        found,
        actions.reactivate,
        done=f"{found} is active again.",
        title=f"Reactivate {found}",
        intro="They get back their granted roles, and whatever tenants and duties nobody has taken over. "
        "Their old sessions and tokens stay dead.",
        submit="Reactivate",
    )


def unlink(request: Any, pk: int) -> HttpResponse:
    found = _person_to_change(request, pk)
    return _change(
        request,
        found,
        actions.unlink,
        done=f"{found} will be linked again at their next sign-in.",
        title=f"Unlink {found} from the provider",
        intro="For when the same person has a new account at the provider. Their sessions and tokens end. Whoever next "
        "signs in with this verified address gets their roles, tenants and duties.",
        submit="Unlink",
        danger=True,
    )


def release_address(request: Any, pk: int) -> HttpResponse:
    found = _person_to_change(request, pk)
    return _change(
        request,
        found,
        actions.release_address,
        done="The address is free.",
        title=f"Release the address {found}",
        intro="For when the address now belongs to someone else, who will start with nothing. "
        "The history of its former holder stays.",
        submit="Release address",
        danger=True,
    )


@require_safe
def duties(request: Any) -> HttpResponse:
    require(request.user, can_see_all)
    found = posts()
    return render(request, "people/duties.html", {"posts": found, "vacancies": sum(post.vacant for post in found)})


def assign_duty(request: Any, kind: str) -> HttpResponse:
    require(request.user, can_secure)
    if (post := next((post for post in posts() if post.kind == kind), None)) is None:
        raise Http404
    return action_page(
        request,
        DutyForm(posted(request), post.holder),
        partial(actions.assign_duty, post.kind, actor=request.user),
        then=reverse("tenants:duties"),
        done=f"{post.kind.label} is assigned.",
        title=f"Assign {post.kind.label.lower()}",
        intro=post.purpose,
        submit="Assign duty",
    )


def _person_to_change(request: Any, pk: int) -> Person:
    require(request.user, can_secure)
    return queries.person_for(request.user, pk)


def _change(
    request: Any, subject: Person, action: Callable[..., None], form: forms.Form | None = None, **words: Any
) -> HttpResponse:
    perform = partial(action, subject, actor=request.user)
    return action_page(request, form or ReasonForm(posted(request)), perform, then=_page_url(subject), **words)
