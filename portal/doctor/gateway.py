"""What a gateway depends on. Like the gateway, this needs no Django."""

import os
from collections.abc import Iterator
from pathlib import Path

import msgspec

from gateway.contract import API_KEY_FIELD, Config, Server
from gateway.environment import setting
from gateway.settings import Settings
from gateway.vault import Vault, VaultError
from portal import transport
from portal.doctor import Finding, http, stores, vault


def examine() -> Iterator[Finding]:
    transport.refuse(transport.gateway_weaknesses())
    settings = Settings.from_environment()
    yield Finding("ok", "Settings", "They are complete and safe.")
    yield _state_folder(settings.state)
    salts, servers = [], []
    try:
        config = _config(settings)
        salts, servers = [tenant.salt.path for tenant in config.tenants if tenant.salt.path], config.servers
        yield Finding("ok", "Portal", f"It accepts the token, and serves config version {config.version.number}.")
    except http.Unreachable as error:
        yield error.failure("Portal")
    yield from stores.limit_store("gateway", settings.limits_url)
    yield from vault.examine("gateway", settings.vault, salts[:3])
    session = Vault(settings.vault)
    for server in servers:
        yield vllm_server(server, session)


def _state_folder(folder: Path) -> Finding:
    nearest = next(path for path in (folder.absolute(), *folder.absolute().parents) if os.path.exists(path))
    if nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK):
        return Finding("ok", "State folder", f"{folder} can be written.")
    remedy = "Give SALTERN_GATEWAY_STATE a persistent folder that this user owns."
    return Finding("failed", "State folder", f"{folder} cannot be written.", remedy)


def _config(settings: Settings) -> Config:
    """Asked without a replica's name, so the portal does not count the doctor as a gateway."""
    url = f"{settings.portal_url}/api/v1/gateway/config/"
    reply = http.get(url, ca=setting("PORTAL_CA", ""), ca_setting="SALTERN_PORTAL_CA", token=settings.token)
    if reply.status_code in {401, 403}:
        raise http.Unreachable("It refuses the token.", "Issue one on the Gateways page, for SALTERN_GATEWAY_TOKEN.")
    if reply.status_code == 409:
        raise http.Unreachable(
            "Config is frozen after a database restore.", "Have a security owner reconcile the database."
        )
    try:
        return msgspec.json.decode(reply.content, type=Config)
    except msgspec.DecodeError:
        remedy = "Check SALTERN_PORTAL_URL, and that the portal has its host name in SALTERN_ALLOWED_HOSTS."
        raise http.Unreachable(f"It answered {reply.status_code}, and no config.", remedy) from None


def vllm_server(server: Server, session: Vault) -> Finding:
    subject = f"vLLM {server.name}"
    try:
        key = session.read(server.api_key_path, API_KEY_FIELD) if server.api_key_path else ""
    except VaultError as error:
        return Finding("failed", subject, f"Its API key cannot be read. {error}", "Fix the Vault failure first.")
    urls = [endpoint.url for endpoint in server.endpoints] or server.urls
    if problems := {url: problem for url in urls if (problem := _endpoint_problem(url, key))}:
        seen = " ".join(f"{url}: {problem.seen}" for url, problem in problems.items())
        return Finding("failed", subject, seen, " ".join(dict.fromkeys(p.remedy for p in problems.values())))
    return Finding("ok", subject, "It answers at each of its URLs.")


def _endpoint_problem(url: str, key: str) -> http.Unreachable | None:
    try:
        reply = http.get(f"{url}/v1/models", ca=setting("UPSTREAM_CA", ""), ca_setting="SALTERN_UPSTREAM_CA", token=key)
    except http.Unreachable as error:
        return error
    if reply.status_code == 401:
        return http.Unreachable("It refuses the API key.", "Give the current key on the server's page.")
    # An allowlist in front of vLLM opens only inference to gateways, so any other answer shows that it is there.
    if reply.status_code >= 500:
        return http.Unreachable("It answers with a server error.", "See the log of vLLM, or of its proxy.")
    return None
