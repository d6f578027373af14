import json
from urllib.parse import urlsplit

from gateway.environment import SettingError, items, number, setting
from portal.settings.core import LOCAL_MODE, PORTAL_URL


def _names(name: str) -> list[str]:
    """Separated by commas, or a JSON list, because the names of directory groups can hold commas themselves."""
    if not setting(name, "").lstrip().startswith("["):
        return items(name)
    try:
        names = json.loads(setting(name))
    except ValueError as error:
        raise SettingError(f"SALTERN_{name} starts like a JSON list, but is not valid JSON: {error}") from None
    if not all(isinstance(entry, str) and entry for entry in names):
        raise SettingError(f"SALTERN_{name} must list names in quotes.")
    return names


def _pairs(name: str) -> list[tuple[str, str]]:
    pairs = [(slug.strip(), group.strip()) for slug, _, group in (entry.partition("=") for entry in _names(name))]
    if not all(slug and group for slug, group in pairs):
        raise SettingError(f"Each entry of SALTERN_{name} must read slug=group.")
    return pairs


def _positive(name: str, default: int, most: int) -> int:
    if not 1 <= (value := number(name, default)) <= most:
        raise SettingError(f"SALTERN_{name} must be between 1 and {most}, not {value}.")
    return value


LOGIN_URL = "signin:sign-in"
# Only this backend loads the person of a session. mozilla-django-oidc's would return a deactivated one.
AUTHENTICATION_BACKENDS = ["django.contrib.auth.backends.ModelBackend"]
SESSION_COOKIE_AGE = _positive("SESSION_HOURS", 12, 24 * 7) * 3600
TOKEN_RECHECK_DAYS = _positive("TOKEN_RECHECK_DAYS", 7, 365)

OIDC_ISSUER = setting("OIDC_ISSUER", "")
OIDC_RP_CLIENT_ID = setting("OIDC_CLIENT_ID") if OIDC_ISSUER else ""
OIDC_RP_CLIENT_SECRET = setting("OIDC_CLIENT_SECRET") if OIDC_ISSUER else ""
OIDC_RP_SCOPES = " ".join(dict.fromkeys(["openid", *setting("OIDC_SCOPES", "email profile").replace(",", " ").split()]))
OIDC_VERIFY_SSL = setting("OIDC_CA", "") or True
OIDC_TIMEOUT = _positive("OIDC_TIMEOUT_SECONDS", 5, 60)
OIDC_USE_PKCE = True
OIDC_AUTHENTICATION_CALLBACK_URL = "signin:callback"

OIDC_TRUSTED_EMAIL_CLAIM = setting("OIDC_TRUSTED_EMAIL_CLAIM", "")
OIDC_GROUPS_CLAIM = setting("OIDC_GROUPS_CLAIM", "groups")
OIDC_ROLE_GROUPS = {role: _names(f"OIDC_{role.upper()}_GROUPS") for role in ("operator", "security", "auditor")}
OIDC_ADMITTED_GROUPS = _names("OIDC_ADMITTED_GROUPS")
OIDC_TENANT_GROUPS = _pairs("OIDC_TENANT_GROUPS")
OIDC_TENANT_GROUP_PREFIX = setting("OIDC_TENANT_GROUP_PREFIX", "")

if LOCAL_MODE:
    # Browsers share cookies between ports, so two local stacks would sign each other out.
    SESSION_COOKIE_NAME = f"saltern-{urlsplit(PORTAL_URL).port}"
