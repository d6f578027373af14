from gateway.environment import number
from portal.settings.core import LOCAL_MODE

ROTATION_GRACE_SECONDS = number("ROTATION_GRACE_SECONDS", 3 if LOCAL_MODE else 600)
ROTATION_STAGGER_SECONDS = number("ROTATION_STAGGER_SECONDS", 5 if LOCAL_MODE else 60)
ROTATION_STALL_SECONDS = number("ROTATION_STALL_SECONDS", 60 if LOCAL_MODE else 300)
ROTATION_NOTICE_HOURS = number("ROTATION_NOTICE_HOURS", 72)
VAULT_COMPARISON_SECONDS = number("VAULT_COMPARISON_SECONDS", 300 if LOCAL_MODE else 3600)

ROTATION_RECONCILERS = ["rotation.tasks.advance_rotations"]
ROTATION_PERIODIC_TASKS = {"rotation.tasks.follow_schedules": 3, "rotation.tasks.compare_with_vault": 5}
ROTATION_SLOW_TASKS = ["rotation.tasks.compare_with_vault"]
