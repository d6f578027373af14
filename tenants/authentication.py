"""Who is calling the REST API. It takes bearer tokens alone, never a browser's session."""

from datetime import timedelta
from typing import Any

from django.contrib.auth.models import AnonymousUser
from django.utils import timezone
from drf_spectacular.extensions import OpenApiAuthenticationExtension
from rest_framework import authentication, exceptions, permissions
from rest_framework.request import Request

from audit.actors import can_see_all
from tenants.models import ApiToken, Credential
from tenants.queries.tokens import PAUSED, is_paused
from tenants.rollout.models import GatewayCredential


class BearerAuthentication(authentication.BaseAuthentication):
    def authenticate(self, request: Request) -> tuple[Any, Credential] | None:
        scheme, _, secret = request.headers.get("Authorization", "").strip().partition(" ")
        if scheme.lower() != "bearer":
            return None
        secret = secret.strip()
        if secret.startswith(GatewayCredential.PREFIX):
            if credential := GatewayCredential.presented(secret):
                return AnonymousUser(), credential
        elif (token := ApiToken.presented(secret)) and token.owner and token.owner.is_active:
            if is_paused(token.owner):
                raise exceptions.AuthenticationFailed(PAUSED)
            now = timezone.now()
            if token.last_used_at is None or now - token.last_used_at > timedelta(minutes=1):
                ApiToken.objects.filter(pk=token.pk).update(last_used_at=now)
            token.owner.token = token
            return token.owner, token
        raise exceptions.AuthenticationFailed("This token is unknown, expired or revoked.")

    def authenticate_header(self, request: Request) -> str:
        return "Bearer"


class BearerScheme(OpenApiAuthenticationExtension):
    target_class = BearerAuthentication
    name = "token"

    def get_security_definition(self, auto_schema: Any) -> dict[str, str]:
        return {"type": "http", "scheme": "bearer"}


class SeesAll(permissions.IsAuthenticated):
    message = can_see_all.__doc__

    def has_permission(self, request: Any, view: Any) -> bool:
        return super().has_permission(request, view) and can_see_all(request.user)
