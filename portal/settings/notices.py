"""Mail, webhooks, checkpoints of the change chain, and the watch for a restored database."""

from urllib.parse import urlsplit

from gateway.environment import SettingError, number, setting
from portal.settings.core import LOCAL_MODE, PORTAL_URL

_PORTS = {"starttls": 587, "tls": 465, "none": 25}
_SECURITY = setting("EMAIL_SECURITY", "starttls")
if _SECURITY not in _PORTS:
    raise SettingError(f"SALTERN_EMAIL_SECURITY must be starttls, tls or none, not {_SECURITY!r}.")

EMAIL_HOST = setting("EMAIL_HOST", "")
EMAIL_PORT = number("EMAIL_PORT", _PORTS[_SECURITY])
EMAIL_USE_TLS = _SECURITY == "starttls"
EMAIL_USE_SSL = _SECURITY == "tls"
EMAIL_HOST_USER = setting("EMAIL_USER", "")
EMAIL_HOST_PASSWORD = setting("EMAIL_PASSWORD", "")
EMAIL_TIMEOUT = 10
DEFAULT_FROM_EMAIL = setting("EMAIL_FROM", f"Saltern <saltern@{urlsplit(PORTAL_URL).hostname}>")
#: Otherwise mail is only shown in the outbox.
SEND_EMAIL = bool(EMAIL_HOST) and not LOCAL_MODE

WEBHOOK_PROXY = setting("WEBHOOK_PROXY", "")
WEBHOOK_TIMEOUT = 10
#: For mail servers and webhooks whose certificates come from a private CA.
NOTICES_CA = setting("NOTICES_CA", "")

TRANSIT_MOUNT = setting("VAULT_TRANSIT_MOUNT", "saltern-transit")
CHECKPOINT_SECONDS = number("CHECKPOINT_SECONDS", 300 if LOCAL_MODE else 3600)
#: PostgreSQL ends a change that holds the writers' lock and is idle for this long.
WRITER_IDLE_SECONDS = number("WRITER_IDLE_SECONDS", 30)
CHAIN_CHECK_SECONDS = number("CHAIN_CHECK_SECONDS", 3600)

#: What a webhook can subscribe to. A notice's topic is one of these, alone or followed by a dot and a detail.
NOTICE_TOPICS = {
    "approval": "Approvals waiting",
    "outcome": "Outcomes of requests",
    "access": "Appointments and transfers",
    "model": "Models that end, move or go missing",
    "rotation": "Rotations",
    "credential": "Expiring keys and tokens",
    "alert": "Alerts",
    "isolation": "Isolation checks",
    "checkpoint": "Checkpoints and chain faults",
    "restore": "Restored database",
}
#: See `audit.actions.announce`.
ANNOUNCERS = [
    "notices.announcements.announce",
    "notices.access.announce",
    "notices.outcomes.announce",
    "notices.model_changes.announce",
    "portal.recovery.announcements.announce",
]
