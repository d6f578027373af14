"""API tokens as a viewer may see them, and for how long they work."""

from datetime import datetime, timedelta

from django.conf import settings
from django.db.models import QuerySet
from django.utils import timezone

from tenants.models import ApiToken, Person

PAUSED = "This token is paused, because its owner has not signed in lately. It works again once they do."


def tokens_for(viewer: Person) -> QuerySet[ApiToken]:
    tokens = ApiToken.objects.select_related("owner")
    return tokens if viewer.sees_all else tokens.filter(owner=viewer)


def longest_life(holder: Person) -> timedelta:
    return timedelta(days=365 if holder.is_automation else 90)


def pauses_at(holder: Person) -> datetime | None:
    """When the holder's tokens stop, unless they sign in first.

    Saltern asks the provider only at a sign-in. Without this limit, someone whom the provider has disabled or
    taken out of a group would keep their access for as long as a token lasts.
    """
    if not holder.subject or holder.last_login is None:
        return None
    return holder.last_login + timedelta(days=settings.TOKEN_RECHECK_DAYS)


def is_paused(holder: Person) -> bool:
    moment = pauses_at(holder)
    return moment is not None and moment <= timezone.now()
