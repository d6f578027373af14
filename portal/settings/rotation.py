from gateway.environment import number
from portal.settings.core import LOCAL_MODE

ROTATION_GRACE_SECONDS = number("ROTATION_GRACE_SECONDS", 3 if LOCAL_MODE else 600)

ROTATION_RECONCILERS = ["rotation.tasks.advance_rotations"]
ROTATION_PERIODIC_TASKS: dict[str, int] = {}
ROTATION_SLOW_TASKS: list[str] = []
