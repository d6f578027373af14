"""Refusals other than bad input (Django's ValidationError) and missing permission (its PermissionDenied)."""

from django.core.exceptions import ValidationError


class Conflict(ValidationError):
    """The request is valid, but the current state does not allow it."""

    status = 409


class Unavailable(ValidationError):
    """A service that the action needs did not answer. Nothing was changed."""

    status = 503
