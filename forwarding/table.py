"""Released dotted name: today's. A key may name a package, a module, a module's attribute, a method or a task."""

MOVED = {
    # audit
    "audit.reconcilers.alone": "audit.reconcilers.try_advisory_lock",
    "audit.reconcilers.one_waking": "audit.reconcilers.batched_wakeups",
    # evidence
    "isolation.evidence": "evidence",
    "isolation.evidence.builder.MOST_ATTEMPTS": "evidence.builder.BACKOFF.max_attempts",
    "isolation.evidence.builder.PAUSE": "evidence.builder.BACKOFF.first_pause",
    # gateway
    # isolation
    # notices
    "rotation.notices.alerts": "usage.announcements",
    "rotation.notices.alerts.NEWS": "usage.announcements.MAX_AGE",
    "rotation.notices.alerts.tell_of_alerts": "usage.announcements.announce_alerts",
    "rotation.notices.queries.BATCH": "notices.actions.BATCH",
    "rotation.notices.queries.untold": "notices.queries.unannounced",
    "rotation.notices.reminders.MOST_MAILS": "notices.announcements.MAX_MAILS",
    "rotation.notices": "notices",
    "rotation.notices.outbox.PAUSES": "notices.outbox.BACKOFF.pauses",
    # portal
    "rotation.recovery.actions.close_doors": "portal.recovery.actions.reapply_revocations",
    "rotation.recovery.queries.closed_by_restore": "tenants.rollout.history.closed_by_restore",
    "portal.stack.supervisor.LONGEST_PAUSE": "portal.stack.supervisor.BACKOFF.longest",
    "rotation.recovery": "portal.recovery",
    # rotation
    "rotation.comparison.RETRY": "rotation.comparison.BACKOFF.first_pause",
    "rotation.reconciler.LONGEST_BACKOFF_SECONDS": "rotation.reconciler.BACKOFF.longest",
    # simulator
    "simulator.engine.Received": "simulator.server.Received",
    "simulator.engine.Simulator": "simulator.server.Simulator",
    "simulator.jobs.Plan": "simulator.jobs.ReplyPlan",
    # tenants
    "tenants.actions.drafting.MOST_MEMBERS": "tenants.actions.drafting.MAX_MEMBERS",
    "tenants.actions.drafting.MOST_MODELS": "tenants.actions.drafting.MAX_MODELS",
    "tenants.imports.planning.MOST_APPROVED_CHANGES": "tenants.imports.planning.MAX_APPROVED_CHANGES",
    "tenants.imports.planning.MOST_PROBLEMS": "tenants.imports.planning.MAX_PROBLEMS",
    "tenants.imports.planning.Plan": "tenants.imports.planning.ImportPlan",
    "tenants.imports.sheets.MOST_BYTES": "tenants.imports.sheets.MAX_BYTES",
    "tenants.imports.sheets.MOST_ROWS": "tenants.imports.sheets.MAX_ROWS",
    "tenants.rollout.actions.hear_from": "tenants.rollout.actions.record_heartbeat",
    # usage
    "tenants.usage": "usage",
    # web
}
