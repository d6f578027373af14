from django.conf import settings
from django.contrib import auth
from django.contrib.auth.decorators import login_not_required
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.views.decorators.http import require_GET, require_POST, require_safe

from portal.signin.links import person_with_link


@login_not_required
@require_safe
def sign_in(request: HttpRequest) -> HttpResponse:
    return render(request, "signin/sign_in.html")


@login_not_required
@require_GET
def follow_link(request: HttpRequest, pk: int, token: str) -> HttpResponse:
    if not settings.LOCAL_MODE:
        raise Http404
    if (person := person_with_link(pk, token)) is None:
        return render(
            request, "signin/sign_in.html", {"problem": "That link has been used or has expired."}, status=403
        )
    auth.login(request, person, backend="django.contrib.auth.backends.ModelBackend")
    return redirect("overview")


@require_POST
def sign_out(request: HttpRequest) -> HttpResponse:
    auth.logout(request)
    return redirect("signin:sign-in")
