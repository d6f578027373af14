from collections.abc import Sequence

from django.db.models import Model, QuerySet
from django.urls import reverse

from audit.models import ChangeRecord
from notices.actions import notify
from notices.queries import people_with
from tenants.models import Role
from tenants.rollout.models import Divergence
from tenants.rollout.queries import open_divergences


def announce(subjects: Sequence[Model], changes: QuerySet[ChangeRecord]) -> None:
    """One notice for a restore, however many witnesses report it. `audit.actions.announce` calls this."""
    if any(isinstance(subject, Divergence) for subject in subjects) and (divergence := open_divergences().first()):
        notify(
            "restore.noticed",
            key=f"restore:{divergence.digest}",
            subject="The database was restored or rewritten, and config is frozen",
            body=f"{divergence.witness} remembers change {divergence.number}, which the database lacks. Gateways keep "
            "their config until a security owner reconciles the restore.",
            url=reverse("recovery:restore"),
            people=people_with(Role.SECURITY, Role.OPERATOR),
        )
