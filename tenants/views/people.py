from typing import Any

from audit.actors import can_see_all
from tenants.actions.tokens import can_issue_token
from tenants.filters import PersonFilter
from tenants.models import Role
from tenants.permissions import can_administer
from tenants.queries import people as queries
from tenants.queries.duties import assignments
from tenants.views.tokens import listing
from web.paging import page_of
from web.views import page_view

#: The person page lists no more than this of each kind of thing.
SHOWN = 20


@page_view("people/people.html", permission=can_see_all)
def people(request: Any) -> dict[str, Any]:
    filters = PersonFilter(request.GET, queries.people_for(request.user))
    page = page_of(filters.qs, request)
    rows = [(person, queries.state_of(person)) for person in page.rows]
    return {"page": page, "rows": rows, "filters": filters.form}


@page_view("people/person.html")
def person(request: Any, pk: int) -> dict[str, Any]:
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
    return context


@page_view("people/duties.html", permission=can_see_all)
def duties(request: Any) -> dict[str, Any]:
    found = assignments()
    return {"posts": found, "vacancies": sum(duty.vacant for duty in found)}
