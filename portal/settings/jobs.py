"""Celery. State lives in PostgreSQL, so no task takes arguments, returns a result or is scheduled far ahead."""

import ssl

from gateway.environment import setting
from portal.settings import evidence, isolation, notices, rotation, usage

CELERY_BROKER_URL = setting("BROKER_URL")
# Given a rediss:// URL and nothing more, Celery would accept any certificate.
CELERY_BROKER_USE_SSL = CELERY_BROKER_URL.startswith("rediss://") and {"ssl_cert_reqs": ssl.CERT_REQUIRED}
# Redis sockets have no timeout unless they are given one, and a commit must never hang on the broker.
CELERY_BROKER_TRANSPORT_OPTIONS = {"socket_timeout": 2, "socket_connect_timeout": 1, "max_retries": 0}
CELERY_BROKER_CONNECTION_RETRY_ON_STARTUP = True
CELERY_BROKER_CONNECTION_MAX_RETRIES = None
CELERY_TASK_DEFAULT_QUEUE = "default"
CELERY_TASK_IGNORE_RESULT = True
# Whoever can write to the broker could otherwise stop a worker or take it off its queue.
CELERY_WORKER_ENABLE_REMOTE_CONTROL = False
CELERY_DB_REUSE_MAX = 1000

SWEEP_SECONDS = 3

#: Woken after every commit, and by the sweep.
RECONCILERS = [
    "tenants.rollout.tasks.push_config",
    "tenants.tasks.take_live",
    *rotation.ROTATION_RECONCILERS,
    *isolation.ISOLATION_RECONCILERS,
    *notices.NOTICES_RECONCILERS,
]

#: Seconds between runs.
PERIODIC_TASKS = {
    **dict.fromkeys(RECONCILERS, SWEEP_SECONDS),
    "tenants.tasks.discover_servers": SWEEP_SECONDS,
    **rotation.ROTATION_PERIODIC_TASKS,
    **isolation.ISOLATION_PERIODIC_TASKS,
    **evidence.EVIDENCE_PERIODIC_TASKS,
    **usage.USAGE_PERIODIC_TASKS,
    **notices.NOTICES_PERIODIC_TASKS,
}

CELERY_BEAT_SCHEDULE = {
    name: {"task": name, "schedule": seconds, "options": {"expires": seconds * 5}}
    for name, seconds in PERIODIC_TASKS.items()
}
#: Slow work has its own queue and worker, so it never delays a revocation.
CELERY_TASK_ROUTES = {
    name: {"queue": "slow"}
    for name in (
        *rotation.ROTATION_SLOW_TASKS,
        *isolation.ISOLATION_SLOW_TASKS,
        *evidence.EVIDENCE_SLOW_TASKS,
        *usage.USAGE_SLOW_TASKS,
        *notices.NOTICES_SLOW_TASKS,
    )
}
