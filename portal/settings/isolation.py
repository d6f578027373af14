from gateway.environment import number, setting

#: How long after a whole run of a server the next one is due.
CHECK_INTERVAL_SECONDS = number("CHECK_INTERVAL_SECONDS", 86_400)
#: Trusted by the checks when they call the gateways over HTTPS.
GATEWAY_CA = setting("GATEWAY_CA", "")

ISOLATION_RECONCILERS = [
    "isolation.tasks.plan_checks",
    "isolation.tasks.run_checks",
    "isolation.tasks.verify_tenants",
]
ISOLATION_PERIODIC_TASKS = {"isolation.tasks.watch_servers": 60}
ISOLATION_SLOW_TASKS = [
    "isolation.tasks.run_checks",
    "isolation.tasks.verify_tenants",
    "isolation.tasks.watch_servers",
]
