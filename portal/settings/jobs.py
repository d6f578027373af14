"""Celery. State lives in PostgreSQL, so no task takes arguments, returns a result or is scheduled far ahead."""

import ssl
from typing import NamedTuple

from gateway.environment import number, setting
from portal.settings.isolation import LIGHT_PROBE_SECONDS
from portal.settings.notices import CHAIN_CHECK_SECONDS, CHECKPOINT_SECONDS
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

SWEEP_SECONDS = 300
#: A worker that is silent for this long loses its jobs to another.
JOB_LOCK_SECONDS = max(number("JOB_LOCK_SECONDS", 15), 1)


class Job(NamedTuple):
    #: Slow work has its own worker, so it never delays a revocation.
    queue: str
    #: A commit that changes one of these models wakes the job.
    topics: str = ""
    #: The seconds between runs when nothing else wakes it.
    sweep: int = SWEEP_SECONDS


#: In the order in which a commit wakes them.
RECONCILERS = {
    "tenants.rollout.tasks.push_config": Job("default", "configversion divergence"),
    "rotation.tasks.advance_rotations": Job("default", "tenant tenantrequest rotation replica divergence"),
    "tenants.tasks.take_live": Job("default", "tenant replica duty person"),
    "isolation.tasks.plan_checks": Job(
        "default",
        "server endpoint servedmodel serverschedule checkrun routeexception replica divergence modelreplacement",
    ),
    "tenants.tasks.discover_servers": Job("default", "server"),
    "tenants.tasks.follow_sources": Job("default", "server", sweep=60),
    "tenants.rollout.tasks.retire_replicas": Job("default", "replica"),
    "rotation.tasks.follow_schedules": Job("default", "tenant rotation schedule freeze oneoff divergence"),
    "portal.recovery.tasks.watch_history": Job("default", "changerecord", sweep=20),
    "audit.tasks.resend_wakeups": Job("default", sweep=20),
    "usage.tasks.note_heartbeat": Job("default", sweep=120),
    "isolation.tasks.run_checks": Job("slow", "checkrun divergence"),
    "isolation.tasks.verify_tenants": Job("slow", "tenant servedmodel checkrun replica duty person divergence"),
    "tenants.tasks.move_tenants": Job("slow", "modelreplacement tenantrequest"),
    "isolation.tasks.probe_lightly": Job("slow", sweep=LIGHT_PROBE_SECONDS),
    "isolation.tasks.run_load_tests": Job("slow", "loadtest divergence"),
    "isolation.tasks.watch_servers": Job("slow", sweep=60),
    "isolation.tasks.prune_results": Job("slow", sweep=3600),
    "notices.tasks.deliver_notices": Job("slow", "notice"),
    "notices.tasks.push_changes": Job("slow", "webhook"),
    "notices.tasks.sync_webhook_secrets": Job("slow", "webhook", sweep=120),
    "notices.tasks.write_reminders": Job("slow"),
    "evidence.tasks.build_packs": Job("slow", "pack"),
    "evidence.tasks.remind_and_expire": Job("slow", "pack statement server"),
    "rotation.tasks.deliver_keys": Job("slow", "keydelivery tenant freeze divergence"),
    "rotation.tasks.compare_with_vault": Job("slow", "comparison finding divergence"),
    "audit.tasks.sign_and_verify_chain": Job("slow", sweep=max(min(60, CHECKPOINT_SECONDS, CHAIN_CHECK_SECONDS), 1)),
    "usage.tasks.watch_tenants": Job("slow", sweep=ALERT_SECONDS),
    "tenants.rollout.tasks.compact_config": Job("slow", sweep=3600),
    "usage.tasks.forget_old_batches": Job("slow", sweep=3600),
    "audit.tasks.forget_idempotency_keys": Job("slow", sweep=3600),
}
JOBS = {
    queue: {name: job.sweep for name, job in RECONCILERS.items() if job.queue == queue} for queue in ("default", "slow")
}

CELERY_BEAT_SCHEDULE = {
    name: {"task": name, "schedule": job.sweep, "options": {"expires": job.sweep * 2}}
    for name, job in RECONCILERS.items()
}
CELERY_TASK_ROUTES = {name: {"queue": "slow"} for name in JOBS["slow"]}
