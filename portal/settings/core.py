import ipaddress
import re
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit
from zoneinfo import ZoneInfo

import environ
from csp.constants import NONE, SELF

from gateway.environment import SettingError, items, number, setting
from gateway.vault import VaultAccess


def _one_of(name: str, default: str, *others: str) -> str:
    if (value := setting(name, default).lower()) not in {default, *others}:
        raise SettingError(f"SALTERN_{name} must be one of {', '.join(sorted({default, *others}))}, not {value!r}.")
    return value


def _portal_url() -> str:
    url = setting("PORTAL_URL").rstrip("/")
    if not re.fullmatch(r"https?://([\w.-]+|\[[0-9a-fA-F:]+\])(:\d{1,5})?", url):
        raise SettingError("SALTERN_PORTAL_URL must be a scheme and a host, such as https://saltern.example.org.")
    # Browsers name an origin in lower case and without the default port.
    return url.lower().removesuffix(":443") if url.startswith("https") else url.lower().removesuffix(":80")


def _database() -> dict[str, Any]:
    url = setting("DATABASE_URL")
    with suppress(ValueError):
        if url.startswith(("postgres://", "postgresql://")) and (database := environ.Env.db_url_config(url))["NAME"]:
            return database
    raise SettingError(
        "SALTERN_DATABASE_URL must read postgresql://user:password@host:5432/name, with special characters in the "
        "password percent-encoded."
    )


def _time_zone() -> str:
    try:
        return ZoneInfo(name := setting("TIME_ZONE", "UTC")).key
    except (KeyError, ValueError, OSError):
        raise SettingError(f"SALTERN_TIME_ZONE must name a zone, such as Europe/Oslo, not {name!r}.") from None


def _currency() -> str:
    if not re.fullmatch("([A-Za-z]{3})?", code := setting("CURRENCY", "")):
        raise SettingError(f"SALTERN_CURRENCY must be a code of three letters, such as EUR, not {code!r}.")
    return code.upper()


def _dns_server(text: str) -> tuple[str, int]:
    try:
        server = urlsplit(f"//{text}")
        return str(ipaddress.ip_address(server.hostname or "")), server.port or 53
    except ValueError:
        raise SettingError(f"SALTERN_DNS_SERVERS must list addresses, such as 127.0.0.1:8600, not {text!r}.") from None


LOCAL_MODE = _one_of("MODE", "production", "local") == "local"

SECRET_KEY = setting("SECRET_KEY")
DEBUG = False
PORTAL_URL = _portal_url()
ALLOWED_HOSTS = [urlsplit(PORTAL_URL).hostname or "", *items("ALLOWED_HOSTS", "localhost" if LOCAL_MODE else "")]
CSRF_TRUSTED_ORIGINS = [PORTAL_URL]

DATABASES = {"default": {**_database(), "CONN_MAX_AGE": 300, "CONN_HEALTH_CHECKS": True}}
DATABASES["default"].setdefault("OPTIONS", {}).setdefault("connect_timeout", 5)
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"

VAULT = VaultAccess.from_environment()
#: Only the worker, which tells gateways of a new config, needs it.
LIMITS_URL = setting("LIMITS_URL", "")
GATEWAY_URLS = [url.rstrip("/") for url in items("GATEWAY_URLS")]
UPSTREAM_CA = setting("UPSTREAM_CA", "")
CONFIG_LIFETIME_SECONDS = number("CONFIG_LIFETIME_SECONDS", 86_400)
CONFIG_RETENTION_DAYS = number("CONFIG_RETENTION_DAYS", 30)
REPLICA_SILENCE_SECONDS = number("REPLICA_SILENCE_SECONDS", 30)
DISCOVERY_SECONDS = number("DISCOVERY_SECONDS", 15 if LOCAL_MODE else 60)
SOURCE_SECONDS = max(number("SOURCE_SECONDS", 5), 1)
DNS_SERVERS = [_dns_server(server) for server in items("DNS_SERVERS")]
KUBERNETES_URL = setting("KUBERNETES_URL", "").rstrip("/")
KUBERNETES_CA = setting("KUBERNETES_CA", "")

INSTALLED_APPS = [
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.messages",
    "django.contrib.postgres",
    "django.contrib.sessions",
    "django.contrib.staticfiles",
    "django.forms",
    "django_filters",
    "django_htmx",
    "drf_spectacular",
    "drf_spectacular_sidecar",
    "pgtrigger",
    "rest_framework",
    "web",
    "audit",
    "tenants",
    "tenants.rollout",
    "usage",
    "rotation",
    "notices",
    "portal.recovery",
    "isolation",
    "evidence",
    "portal",
]

MIDDLEWARE = [
    "portal.health.middleware",
    "django.middleware.security.SecurityMiddleware",
    "whitenoise.middleware.WhiteNoiseMiddleware",
    "csp.middleware.CSPMiddleware",
    "audit.request_ids.middleware",
    "portal.logs.middleware",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.common.CommonMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "portal.zones.middleware",
    "django_htmx.middleware.HtmxMiddleware",
    "portal.signin.middleware.SignInRequired",
    "django.contrib.messages.middleware.MessageMiddleware",
    "django.middleware.clickjacking.XFrameOptionsMiddleware",
]

ROOT_URLCONF = "portal.urls"
AUTH_USER_MODEL = "tenants.Person"
TIME_ZONE = _time_zone()
CURRENCY = _currency()
#: Shown on pages while no currency is set. It refuses no import and adds no column to an export.
EXAMPLE_CURRENCY = setting("EXAMPLE_CURRENCY", "")
USE_I18N = False

# A checkout keeps the templates beside the packages, and a wheel keeps them inside this one.
_PORTAL = Path(__file__).resolve().parent.parent
TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "DIRS": [_PORTAL / "templates" if (_PORTAL / "templates").is_dir() else _PORTAL.parent / "templates"],
        "APP_DIRS": True,
        "OPTIONS": {
            "builtins": ["web.templatetags.display"],
            "context_processors": [
                "django.template.context_processors.request",
                "django.contrib.auth.context_processors.auth",
                "django.contrib.messages.context_processors.messages",
                "portal.views.mode",
                "portal.views.sidebar",
            ],
        },
    }
]
#: What higher apps add to lower apps' pages, by the name of the `{% slot %}`.
PAGE_SLOTS = {
    "sidebar": ["portal/_sidebar.html"],
    "tenant_tabs": ["portal/_tenant_tabs.html"],
    "tenant_selection": ["rotation/_selection_button.html"],
    "tenant_cards": ["rotation/_tenant_card.html", "usage/_tenant_card.html"],
    "tenant_keys": ["rotation/_keys_card.html"],
    "server_checks": ["isolation/_server_link.html"],
    "model_tenants": ["usage/_model_tenants.html"],
    "change_tenant": ["tenants/_change_tenant.html"],
    "change_results": ["isolation/_change_checks.html"],
    "server_capacity": ["isolation/_server_load_tests.html"],
    "load_test_actions": ["evidence/_sign_load_test.html"],
    "gateways_recovery": ["recovery/_gateways_notice.html"],
}
FILTERS_EMPTY_CHOICE_LABEL = "Any"
FORM_RENDERER = "web.forms.Renderer"

# Static files are served straight from the packages, so there is no collecting step to forget.
STATIC_URL = "/static/"
WHITENOISE_USE_FINDERS = True

CONTENT_SECURITY_POLICY = {
    "DIRECTIVES": {
        "default-src": [NONE],
        "script-src": [SELF],
        "style-src": [SELF],
        "img-src": [SELF, "data:"],
        "connect-src": [SELF],
        "form-action": [SELF],
        "base-uri": [NONE],
        "frame-ancestors": [NONE],
    }
}
CSRF_COOKIE_HTTPONLY = True
CSRF_FAILURE_VIEW = "portal.views.expired_form"

LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "formatters": {"json": {"()": "portal.logs.JsonFormatter"}, "text": {"()": "portal.logs.TextFormatter"}},
    "handlers": {
        "console": {
            "class": "logging.StreamHandler",
            "formatter": _one_of("LOG_FORMAT", "text" if LOCAL_MODE else "json", "json", "text"),
        }
    },
    # There is no debug level, at which libraries log the bodies and addresses that they send.
    "root": {"handlers": ["console"], "level": _one_of("LOG_LEVEL", "warning", "info", "error").upper()},
    "loggers": {
        "waitress.queue": {"level": "ERROR"},
        "saltern.requests": {"level": "INFO"},
        # Its warnings only repeat the line that each request has already.
        "django": {"handlers": [], "level": "ERROR"},
    },
}
