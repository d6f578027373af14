"""Released dotted name: today's. A key may name a package, a module, a module's attribute, a method or a task."""

MOVED = {
    # audit
    "audit.reconcilers.alone": "audit.reconcilers.try_advisory_lock",
    "audit.reconcilers.one_waking": "audit.reconcilers.batched_wakeups",
    # evidence
    "isolation.evidence": "evidence",
    # gateway
    # isolation
    # notices
    "rotation.notices": "notices",
    # portal
    "rotation.recovery.actions.close_doors": "portal.recovery.actions.reapply_revocations",
    "rotation.recovery.queries.closed_by_restore": "tenants.rollout.history.closed_by_restore",
    "rotation.recovery": "portal.recovery",
    # rotation
    # simulator
    "simulator.engine.Received": "simulator.server.Received",
    "simulator.engine.Simulator": "simulator.server.Simulator",
    "simulator.jobs.Plan": "simulator.jobs.ReplyPlan",
    # tenants
    "tenants.rollout.actions.hear_from": "tenants.rollout.actions.record_heartbeat",
    # usage
    "tenants.usage": "usage",
    # web
}
