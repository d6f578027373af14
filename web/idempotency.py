"""A request that is sent twice acts once: an API call with an `Idempotency-Key`, or a form with its hidden key.

The key is saved by `claim_key` in the action's own transaction, so it is taken exactly when the change commits. Of
two requests at once the second fails to claim it, is rolled back, and gets the first one's reply.
"""

import json
import re
import time
from collections.abc import Callable
from contextvars import ContextVar
from datetime import timedelta
from typing import Any, TypeVar

from django.contrib import messages
from django.core.exceptions import PermissionDenied, ValidationError
from django.http import Http404, HttpResponse
from django.shortcuts import redirect, render
from django.utils import timezone
from django.utils.crypto import salted_hmac
from drf_spectacular.utils import OpenApiParameter
from rest_framework.exceptions import APIException
from rest_framework.response import Response
from rest_framework.utils.encoders import JSONEncoder

from web.models import Submission

R = TypeVar("R", bound=HttpResponse)

HEADER = "Idempotency-Key"
FIELD = "idempotency_key"
RETENTION = timedelta(hours=24)
#: How long a repeat waits for the reply of a request that has committed and not yet finished.
REPLY_TIMEOUT_SECONDS = 5

PARAMETER = OpenApiParameter(
    HEADER, location=OpenApiParameter.HEADER, description="Repeating the request with this key within a day acts once."
)

_NO_REPLY = "This request was already carried out, at least in part, but it has no reply. Check the current state."
_SECRET_SHOWN = "This request was already carried out. Its secret is shown only once: if it was lost, revoke `id`."  # noqa: S105
_current: ContextVar[Submission | None] = ContextVar("submission", default=None)


class KeyReused(APIException):
    status_code = 422
    default_detail = f"This {HEADER} was used for a different request. Nothing was changed. Use a new key."


class _KeyTaken(Exception):
    pass


def claim_key() -> None:
    """Save the present request's key, if it has one. Call it in the transaction that makes the change."""
    if mine := _current.get():
        values = {"id": mine.id, "fingerprint": mine.fingerprint}
        if Submission.objects.get_or_create(caller=mine.caller, key=mine.key, defaults=values)[0] != mine:
            raise _KeyTaken


def forget_old_keys() -> None:
    Submission.objects.filter(created_at__lt=timezone.now() - RETENTION).delete()


def api_once(request: Any, body: Callable[[], object], act: Callable[[], Response]) -> Response:
    """Answer with `act()`, or with what it answered to this key before. `body` gives what the caller sent."""
    if (key := request.headers.get(HEADER)) is None:
        return act()
    if not re.fullmatch(r"[ -~]{1,255}", key):
        raise ValidationError({HEADER: "Send 1 to 255 printable ASCII characters, such as a UUID."})

    def summarize(response: Response) -> dict[str, Any]:
        status, data = response.status_code, response.data
        if _shows_secret(response):
            status, data = 409, {"detail": _SECRET_SHOWN, "id": data["id"]}
        # As text, because PostgreSQL would reorder an object's keys and refuse some characters.
        return {"status": status, "body": json.dumps(data, cls=JSONEncoder)}

    def replay(reply: dict[str, Any] | None) -> Response:
        status, data = (reply["status"], json.loads(reply["body"])) if reply else (409, {"detail": _NO_REPLY})
        return Response(data, status=status, headers={"Idempotent-Replayed": "true"})

    submission = Submission(caller=request.user.pk, key=key, fingerprint=_fingerprint(request, body()))
    return _once(submission, act, summarize, replay)


def page_once(request: Any, act: Callable[[], HttpResponse]) -> HttpResponse:
    """Carry a form out once. Someone who goes back, edits it and sends it again means a new request."""
    if FIELD not in request.POST:
        return act()

    def summarize(response: Any) -> dict[str, Any]:
        if _shows_secret(response):
            return {name: response.context_data[name] for name in ("title", "back", "if_lost")}
        return {"location": response.get("Location", request.get_full_path())}

    def replay(reply: dict[str, Any] | None) -> HttpResponse:
        if reply and "if_lost" in reply:
            return render(request, "web/secret_shown.html", reply, status=409)
        messages.warning(request, "This form was sent twice, and was carried out only the first time.")
        return redirect(reply["location"] if reply else "/")

    fingerprint = _fingerprint(request, dict(request.POST.lists()))
    return _once(Submission(caller=request.user.pk, key=fingerprint, fingerprint=fingerprint), act, summarize, replay)


def _once(mine: Submission, act: Callable[[], R], summarize: Callable[[R], Any], replay: Callable[[Any], R]) -> R:
    """A refusal rolls the key back with the change. It may also mean that a repeat got there first."""
    earlier = Submission.objects.filter(caller=mine.caller, key=mine.key).exclude(pk=mine.pk)
    if not earlier.exists():
        token = _current.set(mine)
        try:
            response = act()
        except (_KeyTaken, APIException, Http404, PermissionDenied, ValidationError):
            if not earlier.exists():
                raise
        else:
            if response.status_code < 400:
                Submission.objects.filter(pk=mine.pk).update(reply=summarize(response))
            if response.status_code < 400 or not earlier.exists():
                return response
        finally:
            _current.reset(token)
    if earlier.exclude(fingerprint=mine.fingerprint).exists():
        raise KeyReused
    # There is no reply if the first request died, or failed after one of several commits.
    deadline = time.monotonic() + REPLY_TIMEOUT_SECONDS
    while earlier.filter(reply__isnull=True).exists() and time.monotonic() < deadline:
        time.sleep(0.05)
    return replay(earlier.values_list("reply", flat=True).first())


def _shows_secret(response: HttpResponse) -> bool:
    return response.get("Cache-Control") == "no-store"


def _fingerprint(request: Any, body: object) -> str:
    content = json.dumps([request.method, request.get_full_path(), body], sort_keys=True)
    return salted_hmac(__name__, content, algorithm="sha256").hexdigest()
