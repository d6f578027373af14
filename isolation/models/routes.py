from django.db import models
from django.db.models import Q
from django.utils import timezone

from gateway.contract import AUDIO_ROUTES, Closure
from isolation.models.runs import OUTCOMES, CheckRun
from isolation.probes.findings import Method, Outcome
from tenants.models import Endpoint, ServedModel
from tenants.models.servers import route_choices, split_versions


class Standing(models.Model):
    """What the checks have shown so far of one route of one model at one URL.

    The row outlives the endpoint that it was measured on, so a URL that has leaked is remembered if it returns.
    """

    model = models.ForeignKey(ServedModel, models.PROTECT, related_name="standings")
    route = models.CharField(max_length=20, choices=route_choices)
    url = models.CharField(max_length=500, default="")
    run = models.ForeignKey(CheckRun, models.PROTECT, related_name="standings")
    outcome = models.CharField(max_length=20, choices=OUTCOMES, help_text="Of the latest run.")
    summary = models.TextField()
    checked_at = models.DateTimeField(default=timezone.now)
    proven = models.BooleanField(default=False, help_text="Whether the evidence lets the route be open.")
    failed_at = models.DateTimeField(null=True, help_text="Set by a failure, and cleared by nothing but a pass.")
    method = models.CharField(max_length=20, blank=True)

    endpoint = models.ForeignKey(Endpoint, models.SET_NULL, null=True, related_name="standings")
    version = models.TextField(blank=True, help_text="The endpoint's, when it was measured.")
    basis = models.JSONField(default=dict, help_text="The settings and gateway policy that the evidence is for.")
    profile = models.JSONField(default=dict, help_text="How to probe it again.")
    closed_shapes = models.JSONField(default=dict, help_text="The shapes that are closed even so, and why.")
    leak = models.JSONField(default=dict, help_text="How the route, or a shape of it, was seen to leak.")
    failing_since = models.DateTimeField(null=True, help_text="Like `failed_at`, but set by a failed shape too.")
    recheck = models.BooleanField(default=False, help_text="Something has put the evidence in doubt.")

    confirmed_at = models.DateTimeField(null=True, help_text="When a check or a light probe last found it sound.")
    missed_probes = models.PositiveIntegerField(default=0, help_text="Light probes in a row that could not tell.")
    clean_probes = models.PositiveIntegerField(default=0, help_text="Light probes in a row that did not see the leak.")

    class Meta:
        ordering = ("model__name", "id")
        constraints = (
            models.UniqueConstraint(fields=["model", "url", "route"], name="one_standing_per_url_and_route"),
            models.CheckConstraint(condition=Q(proven=False) | Q(failed_at=None), name="failed_is_not_proven"),
        )

    def __str__(self) -> str:
        return f"{self.route} of {self.model}"

    @property
    def is_open(self) -> bool:
        return self.endpoint is not None and self.route in self.model.open_at(self.endpoint)

    @property
    def is_served(self) -> bool:
        return (self.outcome, self.method) != (Outcome.NOT_APPLICABLE, Method.UNSERVED)

    @property
    def is_of_present_endpoint(self) -> bool:
        """False once the URL has been listed anew, or shows a version that was not measured."""
        return self.endpoint is not None and self.endpoint.versions <= split_versions(self.version)

    def shapes_closed_as(self, closure: Closure) -> list[str]:
        return [shape for shape, why in self.closed_shapes.items() if why == closure]

    @property
    def explanation(self) -> str:
        """Why it is open or closed, in words that tell a tenant's people nothing of the gateways or of others."""
        if self.failed_at:
            return "It failed a check, and reopens on a pass."
        if not self.is_of_present_endpoint:
            return "The server has changed, and is being checked again."
        if self.method == Method.UNSALTED:
            return "It takes no salt, and the server has a prefix cache."
        if not self.proven:
            return "A security owner has made an exception." if self.is_open else "Its check was inconclusive."
        if not self.is_open:
            return "It waits for the server's release to be accepted."
        if self.failing_since:
            return "Some kinds of request failed a check, and are refused until they pass."
        if self.method == Method.CACHING_OFF and self.route in AUDIO_ROUTES:
            return "It takes no salt. The server has no prefix cache, and a security owner accepts its media caches."
        if self.method == Method.CACHING_OFF:
            return "Prefix caching is off, and timing found no other cache."
        return (
            "It passed earlier; the last check was inconclusive." if self.may_be_excepted else "It passed its checks."
        )

    @property
    def may_be_excepted(self) -> bool:
        return self.outcome == Outcome.INCONCLUSIVE and self.failed_at is None and self.route not in AUDIO_ROUTES


class RouteException(models.Model):
    """A security owner's decision to keep a route open for a while although its check was inconclusive."""

    standing = models.ForeignKey(Standing, models.PROTECT, related_name="exceptions")
    run = models.ForeignKey(CheckRun, models.PROTECT, related_name="exceptions", help_text="The inconclusive one.")
    granted_by = models.TextField()
    reason = models.TextField()
    granted_at = models.DateTimeField(default=timezone.now)
    expires_at = models.DateTimeField()
    ended_at = models.DateTimeField(null=True, help_text="When it expired, was withdrawn, or a check overtook it.")

    class Meta:
        ordering = ("-granted_at",)
        constraints = (
            models.UniqueConstraint(fields=["standing"], condition=Q(ended_at=None), name="one_exception_in_force"),
        )

    def __str__(self) -> str:
        return f"exception for {self.standing}"
