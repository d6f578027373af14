import logging
from functools import cache

import msgspec
import redis
from django.conf import settings

from audit.reconcilers import reconciler
from gateway.contract import CONFIG_CHANNEL
from tenants.rollout import archive
from tenants.rollout.queries import Fleet, newest_version

logger = logging.getLogger(__name__)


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


@reconciler(lock="config compaction")
def compact_config() -> None:
    while archive.compact():
        pass
