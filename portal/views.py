from collections import Counter
from typing import Any

from django.conf import settings
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.shortcuts import redirect, render
from django.views import defaults
from django.views.decorators.http import require_safe
from django.views.decorators.vary import vary_on_headers

from audit.models import BY_PEOPLE
from audit.queries import changes_for
from isolation.queries.routes import standings
from portal import search as searching
from portal.menu import menu_for
from portal.overview import tenant_counts, waiting_for
from portal.search import SearchInput
from rotation.queries import plans
from tenants.models import Server
from tenants.queries.register import tenants_for
from tenants.rollout.queries import Fleet, newest_version
from web.views import page_view


@page_view("portal/overview.html")
def overview(request: Any) -> dict[str, Any]:
    viewer = request.user
    context: dict[str, Any] = {
        "items": waiting_for(viewer),
        "counts": tenant_counts(viewer),
        "changes": changes_for(viewer).filter(BY_PEOPLE)[:6],
        "overdue_salts": plans.overdue(plans.plans_for(viewer)).count(),
        "own_tenants": tenants_for(viewer).prefetch_related(None).filter(slug__in=viewer.tenant_slugs)[:8],
    }
    if viewer.sees_all:
        context["rollout"] = Fleet.now().rollout(newest_version().number)
        routes = [standing for standing in standings() if standing.is_served]
        closed = Counter(standing.model.server_id for standing in routes if not standing.is_open)
        servers = Server.objects.filter(retired_at=None).prefetch_related("endpoints")[:4]
        context |= {"routes": routes, "open_routes": len(routes) - closed.total()}
        context["servers"] = [(server, closed[server.pk]) for server in servers]
    return context


@require_safe
@vary_on_headers("HX-Request")
def search(request: Any) -> HttpResponse:
    """The results as a page, or while someone types, as suggestions under the box."""
    asked = SearchInput(data={"q": request.GET.get("q", "")})
    text = asked.validated_data["q"] if asked.is_valid() else ""
    found, problem = searching.search(request.user, text), " ".join(asked.errors.get("q", []))
    context = {"text": text, "searched": text, "found": found, "problem": problem}
    if request.htmx:
        return render(request, "portal/_results.html", context)
    results = [result for section in found.sections for result in section.results]
    if len(results) == 1:
        return redirect(results[0].url)
    return render(request, "portal/search.html", context, status=400 if problem else 200)


def mode(request: HttpRequest) -> dict[str, bool]:
    return {"local_mode": settings.LOCAL_MODE}


def sidebar(request: Any) -> dict[str, Any]:
    """The template calls `menu`, so a reply without the sidebar pays nothing."""
    return {"menu": lambda: menu_for(request.user, request.path), "secret_pattern": searching.SECRET_PATTERN}


def expired_form(request: HttpRequest, reason: str = "") -> HttpResponse:
    message = "The form has expired, or was sent from another site. Nothing was changed. Load the page again."
    return render(request, "403.html", {"exception": message}, status=403)


def not_found(request: HttpRequest, exception: Exception) -> HttpResponse:
    if request.path.startswith("/api/"):
        return JsonResponse({"detail": "Route not found. Routes end with a slash."}, status=404)
    return defaults.page_not_found(request, exception)
