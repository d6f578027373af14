from typing import Any

from django.conf import settings
from rest_framework import throttling

from web.urgency import is_urgent


class PerAccount(throttling.UserRateThrottle):
    """Counted in each web process, so that the API needs no Redis. Gateways and urgent actions are not counted."""

    def get_rate(self) -> str:
        return f"{settings.API_REQUESTS_PER_MINUTE}/minute"

    def allow_request(self, request: Any, view: Any) -> bool:
        if not request.user.is_authenticated or is_urgent(request.resolver_match.func, request.method):
            return True
        return super().allow_request(request, view)
