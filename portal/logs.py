"""The portal's log: one line for each event, with the request's id and without secrets."""

import json
import logging
import re
import time
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

from celery import current_task
from django.http import HttpRequest, HttpResponse
from django.utils.functional import SimpleLazyObject

from audit.request_ids import current_request_id

logger = logging.getLogger("saltern.requests")

# Django, gunicorn and drivers quote paths and URLs in their errors. The first group of each pattern is kept.
_SECRETS = [
    re.compile(r"(sign-in/+(?:link|recover)/+)[^\s'\"]+"),
    re.compile(r"(sign-in/+callback/*\?)[^\s'\"]+"),
    re.compile(r"(://[^\s/:@]*:)[^\s/]+(?=@)"),
    re.compile(r"(saltern-(?:[a-z]+-)?)[0-9a-f]{64}"),
]


def masked(text: str) -> str:
    for pattern in _SECRETS:
        text = pattern.sub(r"\1***", text)
    return text


class JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "process": record.process,
            "request": current_request_id.get(),
            "task": current_task.name if current_task else "",
            "message": masked(record.getMessage()),
            **getattr(record, "fields", {}),
            "error": masked(self.formatException(record.exc_info)) if record.exc_info else "",
        }
        return json.dumps({name: value for name, value in line.items() if value != ""})


class TextFormatter(logging.Formatter):
    def __init__(self) -> None:
        super().__init__("%(asctime)s %(levelname)s %(name)s %(message)s")

    def format(self, record: logging.LogRecord) -> str:
        return masked(super().format(record))


def middleware(get_response: Callable[[HttpRequest], HttpResponse]) -> Callable[[HttpRequest], HttpResponse]:
    def log(request: Any) -> HttpResponse:
        began = time.monotonic()
        response = get_response(request)
        # Escaped, so that a caller cannot start a line of their own. The query can hold a sign-in code.
        path = masked(request.path[:300].encode("unicode_escape").decode())
        # Only if the request has loaded them already: logging must not query a database that may be down.
        person = getattr(request, "user", None)
        if isinstance(person, SimpleLazyObject):
            person = getattr(request, "_cached_user", None)
        fields = {
            "method": request.method,
            "path": path,
            "status": response.status_code,
            "duration_ms": round((time.monotonic() - began) * 1000, 1),
            "person": getattr(person, "email", ""),
        }
        is_heartbeat = path.startswith("/api/v1/gateway/") and response.status_code < 400
        if not is_heartbeat:
            logger.info("%s %s %s", request.method, path, response.status_code, extra={"fields": fields})
        return response

    return log
