from collections.abc import Iterator

from django.urls import reverse

from tenants.models import Person
from tenants.rollout.queries import open_divergences
from web.attention import Item


def waiting_for(viewer: Person) -> Iterator[Item]:
    if viewer.sees_all and (divergence := open_divergences().first()):
        detail = f"{divergence.witness} remembers change {divergence.number}, which it lacks. Config is frozen."
        verb, url = "Reconcile" if viewer.is_security else "Inspect", reverse("recovery:restore")
        yield Item("Restore", "The database was restored", detail, divergence.noticed_at, verb, url, urgent=True)
