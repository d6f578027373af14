import logging
import time
from collections.abc import Callable
from datetime import timedelta
from functools import wraps
from typing import Any
from urllib.parse import parse_qs, urlsplit

from django.conf import settings
from django.contrib import auth, messages
from django.contrib.auth.decorators import login_not_required
from django.http import Http404, HttpResponse, HttpResponseRedirect
from django.shortcuts import redirect, render
from django.urls import reverse
from django.utils import timezone
from django.utils.http import url_has_allowed_host_and_scheme
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_GET, require_http_methods, require_POST, require_safe

from portal.signin import oidc, recovery
from portal.signin.admission import admit
from portal.signin.links import person_with_link
from portal.signin.provider import discover
from portal.signin.refusals import NotAdmitted, Refused
from tenants.models import Person

logger = logging.getLogger(__name__)

#: How long someone may take at the provider.
ATTEMPT_SECONDS = 15 * 60

View = Callable[..., HttpResponse]


def sign_in_view(view: View) -> View:
    """Open to everyone, never cached, and a refusal becomes a page that says what to do."""

    @wraps(view)
    def run(request: Any, *args: Any, **kwargs: Any) -> HttpResponse:
        request.wanted_page = _safe(request.GET.get("next", ""))
        try:
            return view(request, *args, **kwargs)
        except Refused as refusal:
            logger.warning("A sign-in failed: %r", refusal.problem)
            return _page(request, refusal)

    return login_not_required(never_cache(run))


@sign_in_view
@require_safe
def sign_in(request: Any) -> HttpResponse:
    return _redirect_onward(request) if request.user.is_authenticated else _page(request)


@sign_in_view
@require_GET
def start(request: Any) -> HttpResponse:
    """Reached by a link. Browsers hold a form's redirects to the CSP's `form-action`, which rules the provider out."""
    if not settings.OIDC_ISSUER:
        return _page(request)
    response = oidc.Start.as_view()(request)
    # Kept with the attempt, so that each of several tabs comes back to its own page.
    state = parse_qs(urlsplit(response["Location"]).query)["state"][-1]
    request.session["oidc_states"][state]["next"] = request.wanted_page
    if not request.user.is_authenticated:
        request.session.set_expiry(ATTEMPT_SECONDS)
    return response


@sign_in_view
@require_GET
def callback(request: Any) -> HttpResponse:
    """In place of the library's view, which fails silently and lets any link with `?error=` sign people out."""
    attempt = request.session.get("oidc_states", {}).pop(request.GET.get("state"), None)
    if attempt is None or time.time() - attempt["added_on"] > ATTEMPT_SECONDS:
        raise Refused(
            "This sign-in took too long, was already finished, or began in another browser.",
            "Sign in again. Your browser must accept this site's cookies.",
        )
    request.session.save()
    request.wanted_page = attempt["next"]
    if "error" in request.GET or not request.GET.get("code"):
        said = ": ".join(filter(None, [request.GET.get("error"), request.GET.get("error_description")]))
        raise NotAdmitted(
            f"The provider did not sign you in. It said: {said[:300] or 'nothing'}",
            "If you did not cancel, ask the provider's administrator to give you access to Saltern.",
        )
    backend = oidc.Backend(discover())
    identity = backend.authenticate(request, nonce=attempt["nonce"], code_verifier=attempt["code_verifier"])
    person, notices = admit(identity)
    _begin_session(request, person)
    for notice in notices:
        messages.warning(request, notice)
    return _redirect_onward(request)


@sign_in_view
@require_http_methods(["GET", "HEAD", "POST"])
def recover(request: Any, number: int, secret: str) -> HttpResponse:
    """Only a POST uses up the link, so a chat program's preview of it does not."""
    if request.method != "POST":
        return render(request, "signin/recover.html", {"person": recovery.holder_of_link(number, secret)})
    _begin_session(request, recovery.spend_link(number, secret), recovery.SESSION_LIFE)
    messages.warning(request, "You signed in by a recovery link. That is on record, and this session lasts one hour.")
    return _redirect_onward(request)


@sign_in_view
@require_GET
def follow_link(request: Any, pk: int, token: str) -> HttpResponse:
    if not settings.LOCAL_MODE:
        raise Http404
    if (person := person_with_link(pk, token)) is None:
        raise Refused("That link has been used or has expired.", "Get a fresh one as shown below.")
    _begin_session(request, person)
    return _redirect_onward(request)


@require_POST
def sign_out(request: Any) -> HttpResponse:
    auth.logout(request)
    return redirect(reverse("signin:sign-in") + "?signed-out")


def _begin_session(request: Any, person: Person, life: timedelta | None = None) -> None:
    if request.user == person:
        request.session.cycle_key()  # Django does so only when the person changes.
    auth.login(request, person)
    # A fixed moment. Given a duration, Django would restart it whenever the session is written.
    request.session.set_expiry(timezone.now() + (life or timedelta(seconds=settings.SESSION_COOKIE_AGE)))
    request.session.clear_expired()


def _page(request: Any, refusal: Refused | None = None) -> HttpResponse:
    context = {
        "refusal": refusal,
        "wrong_account": isinstance(refusal, NotAdmitted),
        "signed_out": "signed-out" in request.GET,
        "has_provider": bool(settings.OIDC_ISSUER),
        "next": request.wanted_page,
    }
    return render(request, "signin/sign_in.html", context, status=refusal.status if refusal else 200)


def _safe(path: str) -> str:
    """A path on this site, or nothing. Never a sign-in page, which could cause a redirect loop."""
    is_local = path.startswith("/") and path.isprintable() and url_has_allowed_host_and_scheme(path, allowed_hosts=None)
    loops = path.startswith((reverse("signin:sign-in"), reverse("signin:sign-out")))
    return path if is_local and not loops and len(path) <= 2000 else ""


def _redirect_onward(request: Any) -> HttpResponse:
    return HttpResponseRedirect(request.wanted_page or reverse("overview"))
