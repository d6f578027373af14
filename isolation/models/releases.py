from django.contrib.postgres.fields import ArrayField
from django.db import models
from django.db.models import Q
from django.urls import reverse
from django.utils import timezone

from gateway.contract import ALL_ROUTES
from tenants.models import Server

#: What a reviewer confirms, having read the release notes.
CHECKLIST = {
    "authentication": "The API key still guards the inference routes, and no new route can be reached from outside.",
    "defaults": "No changed default stores, logs or shares prompts, replies or salts.",
    "caching": "No new or changed cache, in the engine or beside it, leaves the salt out of its key.",
}


class Release(models.Model):
    """A version and route list that a server was seen with, and its review."""

    class State(models.TextChoices):
        FIRST = "first", "First seen"
        OPEN = "open", "Waiting"
        SIGNED = "signed"
        SUPERSEDED = "superseded"

    server = models.ForeignKey(Server, models.PROTECT, related_name="releases")
    version = models.CharField(max_length=200)
    surface = models.JSONField(default=dict, help_text="Request fields by `METHOD /path`. Empty if none is listed.")
    previous = models.ForeignKey("self", models.PROTECT, null=True, help_text="The last accepted one before it.")
    new_routes = ArrayField(models.CharField(max_length=20), default=list, help_text="Closed until it is signed.")
    state = models.CharField(max_length=20, choices=State)
    seen_at = models.DateTimeField(default=timezone.now)
    signed_by = models.TextField(blank=True)
    signed_at = models.DateTimeField(null=True)
    notes = models.TextField(blank=True)

    class Meta:
        ordering = ("-id",)
        constraints = (models.UniqueConstraint(fields=["server"], condition=Q(state="open"), name="one_open_review"),)

    def __str__(self) -> str:
        return f"vLLM {self.version} on {self.server}"

    def get_absolute_url(self) -> str:
        return reverse("isolation:release", args=[self.pk])

    @property
    def added_routes(self) -> list[str]:
        return sorted(set(self.surface) - set(self._before)) if self.is_comparable else []

    @property
    def removed_routes(self) -> list[str]:
        return sorted(set(self._before) - set(self.surface)) if self.is_comparable else []

    @property
    def added_fields(self) -> dict[str, list[str]]:
        return _fields_only_in(self.surface, self._before)

    @property
    def removed_fields(self) -> dict[str, list[str]]:
        return _fields_only_in(self._before, self.surface)

    @property
    def is_comparable(self) -> bool:
        return bool(self.surface and self._before)

    @property
    def held_routes(self) -> list[str]:
        """The new inference routes, and those on which the server's own settings would let a new field through."""
        if self.state != self.State.OPEN:
            return []
        added, passed_on = self.added_fields, set(self.server.extra_fields)
        widened = [route for route, path in ALL_ROUTES.items() if passed_on.intersection(added.get(f"POST {path}", ()))]
        return sorted({*self.new_routes, *widened})

    @property
    def _before(self) -> dict[str, list[str]]:
        return self.previous.surface if self.previous else {}


def _fields_only_in(one: dict[str, list[str]], other: dict[str, list[str]]) -> dict[str, list[str]]:
    only = {route: sorted(set(one[route]) - set(other[route])) for route in sorted(one) if route in other}
    return {route: fields for route, fields in only.items() if fields}
