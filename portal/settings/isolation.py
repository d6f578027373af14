ISOLATION_RECONCILERS = ["isolation.tasks.verify_tenants"]
ISOLATION_PERIODIC_TASKS: dict[str, int] = {}
ISOLATION_SLOW_TASKS: list[str] = []
