"""Celery. State lives in PostgreSQL, so no task takes arguments, returns a result or is scheduled far ahead."""

import ssl

from gateway.environment import setting
from portal.settings.core import LOCAL_MODE
from portal.settings.usage import ALERT_SECONDS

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

#: Woken after every commit, and by the sweep. No other job is, so a burst of changes costs those nothing.
_QUICK_RECONCILERS = [
    "tenants.rollout.tasks.push_config",
    "tenants.tasks.take_live",
    "rotation.tasks.advance_rotations",
    "isolation.tasks.plan_checks",
]
_SLOW_RECONCILERS = ["isolation.tasks.run_checks", "isolation.tasks.verify_tenants"]
RECONCILERS = _QUICK_RECONCILERS + _SLOW_RECONCILERS

#: By queue, the seconds between runs. Slow work has its own worker, so it never delays a revocation.
JOBS = {
    "default": {
        **dict.fromkeys(_QUICK_RECONCILERS, SWEEP_SECONDS),
        "tenants.tasks.discover_servers": SWEEP_SECONDS,
        "usage.tasks.note_heartbeat": 10,
        "rotation.tasks.follow_schedules": SWEEP_SECONDS,
        "portal.recovery.tasks.watch_history": 2,
    },
    "slow": {
        **dict.fromkeys(_SLOW_RECONCILERS, SWEEP_SECONDS),
        "audit.tasks.tend_chain": 10 if LOCAL_MODE else 30,
        "usage.tasks.watch_tenants": ALERT_SECONDS,
        "usage.tasks.forget_old_batches": 3600,
        "rotation.tasks.compare_with_vault": 5,
        "notices.tasks.deliver_notices": SWEEP_SECONDS,
        "notices.tasks.write_reminders": 5 if LOCAL_MODE else 30,
        "notices.tasks.tend_webhooks": 15,
        "isolation.tasks.watch_servers": 60,
        "evidence.tasks.build_packs": SWEEP_SECONDS,
        "evidence.tasks.tend_evidence": 60,
    },
}

CELERY_BEAT_SCHEDULE = {
    name: {"task": name, "schedule": seconds, "options": {"expires": seconds * 5}}
    for jobs in JOBS.values()
    for name, seconds in jobs.items()
}
CELERY_TASK_ROUTES = {name: {"queue": "slow"} for name in JOBS["slow"]}
