from collections.abc import Iterator
from datetime import timedelta

from django.db.models import prefetch_related_objects
from django.urls import reverse
from django.utils import timezone

from audit.models import ChangeRecord
from tenants.models import Person
from tenants.rollout import queries
from web.attention import MAX_ITEMS, Item
from web.times import stamp

#: A replica that is behind for less than this is only busy applying.
LAG = timedelta(seconds=15)
TOKEN_WARNING = timedelta(days=14)


def waiting_for(viewer: Person) -> Iterator[Item]:
    if not viewer.sees_all:
        return
    url = reverse("rollout:gateways")
    fleet, newest = queries.Fleet.now(), queries.newest_version()
    if not fleet.replicas:
        yield Item("Gateway", "No gateway has reported", "Nothing can go live without one.", None, "Connect one", url)
    prefetch_related_objects(fleet.replicas, "credential")
    soon = timezone.now() + TOKEN_WARNING
    tokens = ((replica, replica.credential.expires_at) for replica in fleet.replicas if replica.credential.is_usable)
    for replica, deadline in [(replica, at) for replica, at in tokens if at and at < soon][:MAX_ITEMS]:
        detail = f"Restart it with a new one before {stamp(deadline)}."
        yield Item("Gateway", f"{replica} uses a token that is about to expire", detail, None, "Inspect", url)
    troubled = [(replica, queries.replica_state(replica, newest)) for replica in fleet.replicas]
    for replica, state in [pair for pair in troubled if pair[1] not in {"current", "diverged"}][:MAX_ITEMS]:
        since, detail = replica.last_seen, replica.error or " ".join(replica.degraded)
        if state == "stalled":
            cause = queries.token_problem(replica) or "It has stopped reporting."
            detail = f"{cause} Changes wait until it returns, is retired or its config expires."
        elif state == "lagging":
            missed = ChangeRecord.objects.filter(config_version__pk__gt=replica.applied or 0).order_by("number").first()
            since, detail = missed.at if missed else since, detail or f"It lacks config version {newest.number}."
            if timezone.now() - since < LAG:
                continue
        yield Item("Gateway", f"{replica} is {state}", detail, since, "Inspect", url, urgent=state == "stalled")
