from gateway.environment import number

#: How long a built pack can be downloaded. The record of it stays.
PACK_RETENTION_DAYS = number("PACK_RETENTION_DAYS", 30)

# Not woken by commits: a pack can wait a moment, and a burst of changes then costs it nothing.
EVIDENCE_PERIODIC_TASKS = {"isolation.evidence.tasks.build_packs": 3, "isolation.evidence.tasks.tend_evidence": 60}
EVIDENCE_SLOW_TASKS = list(EVIDENCE_PERIODIC_TASKS)
