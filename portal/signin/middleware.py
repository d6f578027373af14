from typing import Any

from django.contrib.auth.middleware import LoginRequiredMiddleware
from django_htmx.http import HttpResponseClientRefresh


class SignInRequired(LoginRequiredMiddleware):
    def handle_no_permission(self, request: Any, view_func: Any) -> Any:
        # A page that polls would otherwise swap the sign-in page into one of its panels.
        return HttpResponseClientRefresh() if request.htmx else super().handle_no_permission(request, view_func)
