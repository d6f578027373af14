from django.db import models
from django.db.models import Q
from django.utils import timezone

from isolation.models.runs import OUTCOMES, CheckRun
from isolation.probes.findings import Method, Outcome
from tenants.models import ServedModel
from tenants.models.servers import ROUTE_CHOICES


class Standing(models.Model):
    """What the checks have shown so far of one route of one model, over all of its server's URLs."""

    model = models.ForeignKey(ServedModel, models.PROTECT, related_name="standings")
    route = models.CharField(max_length=20, choices=ROUTE_CHOICES)
    run = models.ForeignKey(CheckRun, models.PROTECT, related_name="standings")
    outcome = models.CharField(max_length=20, choices=OUTCOMES, help_text="Of the latest run.")
    summary = models.TextField()
    checked_at = models.DateTimeField(default=timezone.now)
    proven = models.BooleanField(default=False, help_text="Whether the evidence lets the route be open.")
    failed_at = models.DateTimeField(null=True, help_text="Set by a failure, and cleared by nothing but a pass.")
    method = models.CharField(max_length=20, blank=True)
    basis = models.JSONField(default=dict, help_text="The version, URLs and gateway policy that the evidence is for.")

    class Meta:
        ordering = ("model__name", "id")
        constraints = (
            models.UniqueConstraint(fields=["model", "route"], name="one_standing_per_route"),
            models.CheckConstraint(condition=Q(proven=False) | Q(failed_at=None), name="failed_is_not_proven"),
        )

    def __str__(self) -> str:
        return f"{self.route} of {self.model}"

    @property
    def is_open(self) -> bool:
        return self.route in self.model.open_routes

    @property
    def is_served(self) -> bool:
        return (self.outcome, self.method) != (Outcome.NOT_APPLICABLE, Method.UNSERVED)

    @property
    def explanation(self) -> str:
        """Why it is open or closed, in words that tell a tenant's people nothing of the gateways or of others."""
        if self.failed_at:
            return "It failed a check, and reopens on a pass."
        if not self.proven:
            return "A security owner has made an exception." if self.is_open else "Its check was inconclusive."
        if not self.is_open:
            return "It waits for the server's release to be accepted."
        if self.method == Method.CACHING_OFF:
            return "The server confirms that prefix caching is off."
        return (
            "It passed earlier; the last check was inconclusive." if self.may_be_excepted else "It passed its checks."
        )

    @property
    def may_be_excepted(self) -> bool:
        return self.outcome == Outcome.INCONCLUSIVE and self.failed_at is None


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
