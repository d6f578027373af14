"""Liveness and readiness. They are answered before the host check, since probes come by IP address."""

from collections.abc import Callable
from functools import cache

from django.db import Error, connection
from django.db.migrations.loader import MigrationLoader
from django.db.migrations.recorder import MigrationRecorder
from django.http import HttpRequest, HttpResponse, JsonResponse


def middleware(get_response: Callable[[HttpRequest], HttpResponse]) -> Callable[[HttpRequest], HttpResponse]:
    def answer(request: HttpRequest) -> HttpResponse:
        if request.path == "/healthz":
            return JsonResponse({"status": "alive"})
        return _readiness() if request.path == "/readyz" else get_response(request)

    return answer


def missing_migrations() -> set[tuple[str, str]]:
    return _migrations() - MigrationRecorder(connection).applied_migrations().keys()


@cache
def _migrations() -> set[tuple[str, str]]:
    return set(MigrationLoader(None).graph.nodes)


def _readiness() -> HttpResponse:
    """The database alone decides. Without Vault or Redis the portal can still revoke a key and serve config."""
    try:
        if missing_migrations():
            return JsonResponse({"status": "The database is behind this release. Run `saltern migrate`."}, status=503)
        with connection.cursor() as cursor:
            cursor.execute("SHOW transaction_read_only")
            if cursor.fetchone() == ("on",):
                return JsonResponse({"status": "The database is read-only, so nothing can be revoked."}, status=503)
    except Error:
        return JsonResponse({"status": "The database cannot be reached."}, status=503)
    return JsonResponse({"status": "ready"})
