from gateway.environment import setting

PROMETHEUS_URL = setting("PROMETHEUS_URL", "")

USAGE_PERIODIC_TASKS: dict[str, int] = {}
USAGE_SLOW_TASKS: list[str] = []
