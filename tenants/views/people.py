from typing import Any

from django.http import HttpResponse
from django.shortcuts import render
from django.views.decorators.http import require_safe

from audit.actors import can_see_all, require
from tenants.actions.tokens import can_issue_token
from tenants.filters import PersonFilter
from tenants.models import Role
from tenants.permissions import can_administer
from tenants.queries import people as queries
from tenants.queries.duties import assignments
from tenants.views.tokens import listing
from web.paging import page_of

#: The person page lists no more than this of each kind of thing.
SHOWN = 20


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


@require_safe
def duties(request: Any) -> HttpResponse:
    require(request.user, can_see_all)
    found = assignments()
    return render(request, "people/duties.html", {"posts": found, "vacancies": sum(duty.vacant for duty in found)})
