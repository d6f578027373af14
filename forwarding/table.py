"""Released dotted name: today's. A key may name a package, a module, a module's attribute, a method or a task."""

MOVED = {
    # audit
    # evidence
    "isolation.evidence": "evidence",
    # gateway
    # isolation
    # notices
    "rotation.notices": "notices",
    # portal
    "rotation.recovery": "portal.recovery",
    # rotation
    # simulator
    "simulator.engine.Received": "simulator.server.Received",
    "simulator.engine.Simulator": "simulator.server.Simulator",
    "simulator.jobs.Plan": "simulator.jobs.ReplyPlan",
    # tenants
    # usage
    "tenants.usage": "usage",
    # web
}
