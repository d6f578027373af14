"""What production mode adds, and the settings that it refuses to start with."""

from urllib.parse import urlsplit

from gateway.environment import number, setting
from portal import transport
from portal.settings import core, jobs, notices, usage

if not core.LOCAL_MODE:
    SESSION_COOKIE_SECURE = CSRF_COOKIE_SECURE = True
    # The prefix stops a neighbouring subdomain from planting either cookie.
    SESSION_COOKIE_NAME, CSRF_COOKIE_NAME = "__Host-session", "__Host-csrf"
    # The portal never terminates TLS itself, so a proxy always reports the caller's scheme.
    SECURE_PROXY_SSL_HEADER = ("HTTP_X_FORWARDED_PROTO", "https")
    SECURE_SSL_REDIRECT = True
    SECURE_SSL_HOST = urlsplit(core.PORTAL_URL).netloc
    # Gateways and Prometheus may call from behind the proxy. A redirect would not protect a token already sent.
    SECURE_REDIRECT_EXEMPT = [r"^api/v1/(?!docs/)"]
    SECURE_HSTS_SECONDS = number("HSTS_SECONDS", 365 * 86_400)
    SECURE_HSTS_INCLUDE_SUBDOMAINS = SECURE_HSTS_PRELOAD = True


def _problems() -> list[str]:
    urls = {
        "DATABASE_URL": setting("DATABASE_URL"),
        "BROKER_URL": jobs.CELERY_BROKER_URL,
        "LIMITS_URL": core.LIMITS_URL,
        "VAULT_URL": core.VAULT.url,
        "KUBERNETES_URL": core.KUBERNETES_URL,
        "PROMETHEUS_URL": usage.PROMETHEUS_URL,
    }
    problems = transport.weaknesses(urls)
    for url in core.GATEWAY_URLS:
        problems += transport.weaknesses({"GATEWAY_URLS": url})
    if not core.PORTAL_URL.startswith("https://"):
        problems.append("SALTERN_PORTAL_URL must start with https://. Put a TLS proxy in front of the portal.")
    if len(core.SECRET_KEY) < 50 or len(set(core.SECRET_KEY)) < 10 or core.SECRET_KEY.startswith("django-insecure"):
        problems.append("SALTERN_SECRET_KEY must be at least 50 random characters: `openssl rand -hex 32` makes one.")
    if any(host == "*" or host.startswith(".") for host in core.ALLOWED_HOSTS):
        problems.append("SALTERN_ALLOWED_HOSTS holds a wildcard. List each name that the portal is called by.")
    if not urls["BROKER_URL"].startswith(("redis://", "rediss://", "redis+socket://")):
        problems.append("SALTERN_BROKER_URL must be a Redis URL, such as rediss://host:6379/0.")
    elif urls["BROKER_URL"] == urls["LIMITS_URL"]:
        problems.append("SALTERN_LIMITS_URL is the broker, so a gateway could send jobs. Give it a Redis of its own.")
    if not (notices.EMAIL_USE_TLS or notices.EMAIL_USE_SSL or transport.is_trusted(notices.EMAIL_HOST)):
        problems.append(
            f"SALTERN_EMAIL_SECURITY is none. Use starttls or tls, or add {notices.EMAIL_HOST} to "
            "SALTERN_PLAINTEXT_HOSTS if the network to it is protected by other means."
        )
    return problems


if not core.LOCAL_MODE:
    transport.refuse(_problems())
