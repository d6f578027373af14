from typing import Any

from django.conf import settings
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.shortcuts import render
from django.views import defaults

from audit.models import BY_PEOPLE
from audit.queries import changes_for
from isolation.queries.routes import standings
from portal.menu import menu_for
from portal.overview import tenant_counts, waiting_for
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
        context["routes"] = [standing.is_open for standing in standings() if standing.is_served]
        context["open_routes"] = sum(context["routes"])
        context["servers"] = Server.objects.filter(retired_at=None).prefetch_related("endpoints")[:4]
    return context


def mode(request: HttpRequest) -> dict[str, bool]:
    return {"local_mode": settings.LOCAL_MODE}


def menu(request: Any) -> dict[str, Any]:
    """Templates call it, so a page without the sidebar pays nothing."""
    return {"menu": lambda: menu_for(request.user, request.path)}


def expired_form(request: HttpRequest, reason: str = "") -> HttpResponse:
    message = "The form has expired, or was sent from another site. Nothing was changed. Load the page again."
    return render(request, "403.html", {"exception": message}, status=403)


def not_found(request: HttpRequest, exception: Exception) -> HttpResponse:
    if request.path.startswith("/api/"):
        return JsonResponse({"detail": "Route not found. Routes end with a slash."}, status=404)
    return defaults.page_not_found(request, exception)
