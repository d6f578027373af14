"""One-time sign-in links. They exist in local mode only."""

from typing import Any

from django.conf import settings
from django.contrib.auth.tokens import PasswordResetTokenGenerator
from django.urls import reverse

from tenants.models import Person


class _Tokens(PasswordResetTokenGenerator):
    key_salt = "portal.signin.links"

    def _make_hash_value(self, user: Any, timestamp: int) -> str:
        # Signing in changes `last_login` and deactivation changes `password`. Either invalidates the link.
        return f"{user.pk} {user.password} {user.last_login.timestamp() if user.last_login else ''} {timestamp}"


def link_for(person: Person) -> str:
    person.refresh_from_db()
    return settings.PORTAL_URL + reverse("signin:link", args=[person.pk, _Tokens().make_token(person)])


def person_with_link(pk: int, token: str) -> Person | None:
    person = Person.objects.filter(pk=pk, is_active=True, is_automation=False).first()
    return person if settings.LOCAL_MODE and _Tokens().check_token(person, token) else None
