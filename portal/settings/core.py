from pathlib import Path
from urllib.parse import urlsplit

import environ
from csp.constants import NONE, SELF

from gateway.environment import SettingError, items, number, setting
from gateway.vault import VaultAccess

MODE = setting("MODE", "production")
if MODE not in {"production", "local"}:
    raise SettingError(f"SALTERN_MODE must be production or local, not {MODE!r}.")
LOCAL_MODE = MODE == "local"

SECRET_KEY = setting("SECRET_KEY")
DEBUG = False
PORTAL_URL = setting("PORTAL_URL").rstrip("/")
ALLOWED_HOSTS = [urlsplit(PORTAL_URL).hostname or "", *items("ALLOWED_HOSTS", "localhost" if LOCAL_MODE else "")]
CSRF_TRUSTED_ORIGINS = [PORTAL_URL]

DATABASES = {
    "default": {
        **environ.Env.db_url_config(setting("DATABASE_URL")),
        "CONN_MAX_AGE": 300,
        "CONN_HEALTH_CHECKS": True,
    }
}
DATABASES["default"].setdefault("OPTIONS", {}).setdefault("connect_timeout", 5)
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"

VAULT = VaultAccess.from_environment()
LIMITS_URL = setting("LIMITS_URL")
GATEWAY_URLS = [url.rstrip("/") for url in items("GATEWAY_URLS")]
UPSTREAM_CA = setting("UPSTREAM_CA", "")
CONFIG_LIFETIME_SECONDS = number("CONFIG_LIFETIME_SECONDS", 86_400)
REPLICA_SILENCE_SECONDS = number("REPLICA_SILENCE_SECONDS", 30)
DISCOVERY_SECONDS = number("DISCOVERY_SECONDS", 15 if LOCAL_MODE else 60)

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
    "tenants.usage",
    "rotation",
    "rotation.notices",
    "rotation.recovery",
    "isolation",
    "portal",
]

MIDDLEWARE = [
    "portal.health.middleware",
    "django.middleware.security.SecurityMiddleware",
    "whitenoise.middleware.WhiteNoiseMiddleware",
    "csp.middleware.CSPMiddleware",
    "audit.request_ids.middleware",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.common.CommonMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django_htmx.middleware.HtmxMiddleware",
    "portal.signin.middleware.SignInRequired",
    "django.contrib.messages.middleware.MessageMiddleware",
    "django.middleware.clickjacking.XFrameOptionsMiddleware",
]

ROOT_URLCONF = "portal.urls"
AUTH_USER_MODEL = "tenants.Person"
TIME_ZONE = setting("TIME_ZONE", "UTC")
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
            ],
        },
    }
]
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
SESSION_COOKIE_SECURE = CSRF_COOKIE_SECURE = not LOCAL_MODE
CSRF_COOKIE_HTTPONLY = True
CSRF_FAILURE_VIEW = "portal.views.expired_form"

LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "formatters": {"plain": {"format": "%(asctime)s %(levelname)s %(name)s %(message)s"}},
    "handlers": {"console": {"class": "logging.StreamHandler", "formatter": "plain"}},
    "root": {"handlers": ["console"], "level": "WARNING"},
    # Django logs the path of every refused request, and a sign-in link's path is a secret.
    "loggers": {"django": {"handlers": [], "level": "ERROR"}},
}
