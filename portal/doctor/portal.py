"""What the web process and the worker depend on. Django must be set up before this is imported."""

import time
from collections.abc import Iterator

from django.conf import settings
from django.core import checks
from django.db import Error, connection
from django.utils import timezone

from audit.errors import Unavailable
from audit.models import ChangeRecord
from gateway.environment import setting
from gateway.vault import VaultError
from notices.errors import DeliveryError
from notices.mail import MailServer
from portal.doctor import Finding, http, stores, vault
from portal.health import missing_migrations
from portal.logs import masked
from portal.signin import provider
from portal.signin.refusals import Refused
from tenants.discovery import Answer, DiscoveryError, discover
from tenants.models import Salt, Server
from tenants.models.servers import join_versions
from tenants.queries.duties import vacant_duties
from tenants.queries.people import security_owners
from tenants.tasks import api_key_of
from usage import prometheus

MAX_SKEW_SECONDS = 5


def examine(role: str) -> Iterator[Finding]:
    yield _settings()
    yield (database := _database())
    readable = database.verdict == "ok"
    if readable:
        yield from _database_safeguards()
    yield from stores.broker(settings.CELERY_BROKER_URL)
    salts = Salt.objects.filter(retired_at=None).exclude(path="").values_list("path", flat=True)
    yield from vault.examine(role, settings.VAULT, list(salts[:3]) if readable else [])
    yield _prometheus()
    if role == "web":
        yield _public_address()
        yield _sign_in()
        if readable:
            yield _people()
    else:
        yield from stores.limit_store(role, settings.LIMITS_URL)
        yield _mail()
        yield from map(_gateway, settings.GATEWAY_URLS)
        yield from map(vllm_server, Server.objects.filter(retired_at=None) if readable else ())


def _settings() -> Finding:
    if settings.LOCAL_MODE:
        return Finding("ok", "Settings", "This is local mode, for trying Saltern on one machine.")
    if problems := [found for found in checks.run_checks(include_deployment_checks=True) if found.level > checks.INFO]:
        seen = f"Django's deployment checks report {', '.join(str(problem.id) for problem in problems)}."
        return Finding("failed", "Settings", seen, "`saltern manage check --deploy` explains each.")
    return Finding("ok", "Settings", "They are complete and safe, and pass Django's deployment checks.")


def _database() -> Finding:
    try:
        missing = missing_migrations()
    except Error as error:
        remedy = "Start PostgreSQL, or correct SALTERN_DATABASE_URL. For a private CA, set its sslrootcert."
        return Finding("failed", "PostgreSQL", masked(str(error).strip().partition("\n")[0]), remedy)
    if missing:
        return Finding("failed", "PostgreSQL", f"{len(missing)} migrations are not applied.", "Run `saltern migrate`.")
    how = "over TLS" if connection.connection.pgconn.ssl_in_use else "without TLS"
    return Finding("ok", "PostgreSQL", f"It answers {how}, and is migrated.")


def _database_safeguards() -> Iterator[Finding]:
    with connection.cursor() as cursor:
        cursor.execute(
            """SELECT current_setting('is_superuser')::bool, extract(epoch FROM clock_timestamp())::float,
                current_setting('transaction_read_only')::bool OR NOT has_table_privilege(%(table)s, 'INSERT'),
                EXISTS (SELECT FROM pg_trigger WHERE tgrelid = %(table)s::regclass AND tgenabled IN ('O', 'A')
                    AND tgname LIKE '%%append_only%%')""",
            {"table": ChangeRecord._meta.db_table},
        )
        superuser, clock, read_only, guarded = cursor.fetchone()
    if superuser:
        remedy = "Connect as a role that owns the database and nothing more."
        yield Finding("warning", "PostgreSQL", "The portal connects as a superuser.", remedy)
    if read_only:
        yield Finding("failed", "PostgreSQL", "The portal cannot write.", "Connect to the primary, as the owner.")
    if (skew := abs(clock - time.time())) > MAX_SKEW_SECONDS:
        yield Finding("warning", "Clock", f"It is {skew:.0f} seconds from the database's.", "Synchronise both by NTP.")
    if guarded:
        yield Finding("ok", "Change records", "A trigger refuses to update or delete them.")
    else:
        remedy = "Run `saltern manage pgtrigger install` and `... enable`, then verify the chain on the Changes page."
        yield Finding("failed", "Change records", "The trigger that protects them is missing or off.", remedy)


def _prometheus() -> Finding:
    if not settings.PROMETHEUS_URL:
        return Finding("warning", "Prometheus", "There are no charts or alerts.", "Set SALTERN_PROMETHEUS_URL.")
    try:
        found = prometheus.values_at(timezone.now(), {"gateways": "count(saltern_gateway_config_version)"})
    except Unavailable as error:
        return Finding("failed", "Prometheus", str(error), "Start it, or check the SALTERN_PROMETHEUS_* settings.")
    if not found:
        remedy = "Start a gateway, and give Prometheus the jobs of deploy/prometheus/prometheus.yml."
        return Finding("warning", "Prometheus", "It answers, but has no gateway's metrics yet.", remedy)
    return Finding("ok", "Prometheus", "It answers, and has the gateways' metrics.")


def _public_address() -> Finding:
    subject = f"Portal at {settings.PORTAL_URL}"
    try:
        reply = http.get(f"{settings.PORTAL_URL}/sign-in/", ca=setting("PORTAL_CA", ""), ca_setting="SALTERN_PORTAL_CA")
    except http.Unreachable as error:
        return Finding("warning", subject, error.seen, f"If browsers cannot reach it either: {error.remedy}")
    if reply.status_code == 200:
        return Finding("ok", subject, "It shows the sign-in page.")
    remedy = "Have the proxy pass the Host header on, and set X-Forwarded-Proto: https."
    return Finding("failed", subject, f"The sign-in page answered {reply.status_code}.", remedy)


def _sign_in() -> Finding:
    if not settings.OIDC_ISSUER:
        if settings.LOCAL_MODE:
            return Finding("ok", "Sign-in", "People sign in by one-time link.")
        seen = "There is no provider, so only `saltern recover` lets anyone in."
        return Finding("warning", "Sign-in", seen, "Set SALTERN_OIDC_ISSUER, _CLIENT_ID and _CLIENT_SECRET.")
    try:
        found = provider.discover()
        with provider.asking_for("its keys"):
            provider.get_json(found.jwks_uri)
    except Refused as refusal:
        return Finding("failed", "Sign-in", refusal.problem, "Check SALTERN_OIDC_ISSUER and SALTERN_OIDC_CA.")
    return Finding("ok", "Sign-in", f"{found.issuer} serves its endpoints and keys. Sign in to test the client.")


def _people() -> Finding:
    if not settings.OIDC_ROLE_GROUPS["security"] and not security_owners().exists():
        return Finding("warning", "People", "Nobody is a security owner.", "Run `saltern first-admin EMAIL`.")
    if vacant := vacant_duties():
        seen = f"{len(vacant)} duties are vacant, so no new tenant goes live."
        return Finding("warning", "People", seen, "Have a security owner assign them in the portal.")
    return Finding("ok", "People", "There is a security owner, and every duty has a holder.")


def _mail() -> Finding:
    if settings.LOCAL_MODE:
        return Finding("ok", "Mail", "Local mode shows it in the outbox, and sends none.")
    if not settings.SEND_EMAIL:
        return Finding("warning", "Mail", "Notices reach only the outbox and webhooks.", "Set SALTERN_EMAIL_HOST.")
    server = MailServer()
    try:
        server.connect()
    except DeliveryError as error:
        return Finding("failed", "Mail", str(error), "Check the SALTERN_EMAIL_* settings, and that the server is up.")
    finally:
        server.disconnect()
    return Finding("ok", "Mail", f"{settings.EMAIL_HOST} accepts the login.")


def _gateway(url: str) -> Finding:
    """Isolation checks call the address that tenants are given."""
    subject = f"Gateway at {url}"
    try:
        reply = http.get(f"{url}/v1/models", ca=setting("GATEWAY_CA", ""), ca_setting="SALTERN_GATEWAY_CA")
    except http.Unreachable as error:
        return error.failure(subject)
    if reply.status_code == 401:
        return Finding("ok", subject, "It answers, and asks for a key.")
    remedy = "Check that SALTERN_GATEWAY_URLS points at a gateway, and run `saltern doctor --role gateway` there."
    return Finding("failed", subject, f"It answered {reply.status_code} to a request without a key.", remedy)


def vllm_server(server: Server) -> Finding:
    subject = f"vLLM {server.name}"
    remedy = "Start it and allow the worker to reach it, or correct its URLs and key on the server's page."
    try:
        found = discover(server.urls, api_key_of(server))
    except (DiscoveryError, VaultError) as error:
        return Finding("failed", subject, str(error), remedy)
    seen = " ".join(
        f"{url} serves {len(answer.models)} models, version {join_versions(answer.versions or ()) or 'unknown'}."
        if isinstance(answer, Answer)
        else str(answer)
        for url, answer in found.endpoints.items()
    )
    return Finding("failed", subject, seen, remedy) if found.errors else Finding("ok", subject, seen)
