import logging
from datetime import datetime, timedelta
from functools import cache

import msgspec
import redis
from django.conf import settings
from django.utils import timezone

from audit.actors import System
from audit.reconcilers import reconciler
from gateway.contract import CONFIG_CHANNEL
from tenants import kubernetes
from tenants.rollout import archive
from tenants.rollout.actions import retire_if_silent
from tenants.rollout.models import Replica
from tenants.rollout.queries import Fleet, newest_version

logger = logging.getLogger(__name__)

ACTOR = System("rollout")
#: Allows for the clocks of the web process and the worker differing.
LEASE_MARGIN = timedelta(seconds=2)
#: A replica reports every second. After this long without, Kubernetes is asked about its pod.
POD_SILENCE = timedelta(seconds=10)


@cache
def _limit_store(url: str) -> redis.Redis:
    return redis.Redis.from_url(url, socket_timeout=2, socket_connect_timeout=2)


@reconciler()
def push_config() -> None:
    """Tell the gateways that a version is ready, if one of them lacks it."""
    version = newest_version()
    if Fleet.now().rollout(version.number).waiting_for:
        try:
            _limit_store(settings.LIMITS_URL).publish(CONFIG_CHANNEL, msgspec.json.encode(version))
        except redis.RedisError:
            logger.warning("Version %s could not be pushed. Gateways will find it when they poll.", version.number)


@reconciler(lock="replica retirement")
def retire_replicas() -> datetime | None:
    """Stop waiting for the replicas that cannot be serving: their lease has ended, or their pod is gone."""
    now, dues, can_ask = timezone.now(), [], bool(settings.KUBERNETES_URL)
    replicas = Replica.objects.filter(retired_at=None)
    for replica in replicas.exclude(lease=None):
        if replica.lease and (ends := replica.last_seen + replica.lease + LEASE_MARGIN) > now:
            dues.append(ends)
        else:
            retire_if_silent(replica, actor=ACTOR, reason="Its lease ended, so it has stopped serving.")
    for replica in replicas.exclude(pod="") if can_ask else ():
        dues.append(replica.last_seen + POD_SILENCE)
        try:
            if can_ask and dues[-1] <= now and kubernetes.has_ended(replica.pod):
                retire_if_silent(replica, actor=ACTOR, reason="Kubernetes says that its pod is gone.")
        except kubernetes.KubernetesError as error:
            logger.warning("The pod of the silent replica %s could not be looked up. %s", replica, error)
            can_ask = not isinstance(error, kubernetes.Unreachable)
    return min(dues, default=None)


@reconciler(lock="config compaction")
def compact_config() -> None:
    while archive.compact():
        pass
