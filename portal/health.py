"""Liveness and readiness. They are answered before the host check, since probes come by IP address."""

from collections.abc import Callable

from django.db import Error, connection
from django.http import HttpRequest, HttpResponse, JsonResponse


def middleware(get_response: Callable[[HttpRequest], HttpResponse]) -> Callable[[HttpRequest], HttpResponse]:
    def answer(request: HttpRequest) -> HttpResponse:
        if request.path == "/healthz":
            return JsonResponse({"status": "alive"})
        return _readiness() if request.path == "/readyz" else get_response(request)

    return answer


def _readiness() -> HttpResponse:
    """The database alone decides. Without Vault or Redis the portal can still revoke a key and serve config."""
    try:
        with connection.cursor() as cursor:
            cursor.execute("SELECT 1 FROM audit_changerecord LIMIT 1")
    except Error:
        return JsonResponse({"status": "The database cannot be reached, or is not migrated."}, status=503)
    return JsonResponse({"status": "ready"})
