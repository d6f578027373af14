"""The services of docker-compose.yml, run from the wheel in production mode, with TLS under a private authority."""

import json
import re
import shutil
import tempfile
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import redis
import requests

from portal.install import certificates
from simulator.serving import serve_in_thread
from tests.deploy.compose import Host
from tests.e2e.api import Api, send
from tests.e2e.stack import ADD_PEOPLE, ROOT, onboard
from tests.polling import wait_for

PROMPT = "A prompt long enough to fill several blocks of the cache. " * 60
SERVER_KEY = uuid.uuid4().hex


class Installation(Host):
    @property
    def authority(self):
        return str(self.folder / "secrets/authority/ca.pem")

    @property
    def keys(self):
        return json.loads((self.folder / "secrets/keys/secrets.json").read_text())

    @property
    def gateways(self):
        return [self.gateway]

    def api(self, role):
        return Api(self.portal, self.tokens[role], verify=self.authority)

    def inside(self, service, port):
        return f"http://127.0.0.1:{self.port(service, port)}"

    def rotate(self, tenant):
        security = self.api("security")
        path = f"rotations/{security.post(f'tenants/{tenant.slug}/rotations/', reason='A test')['id']}/"
        wait_for(lambda: security.get(path)["status"] == "completed", "the rotation")


@pytest.fixture(scope="module")
def installation(installed, binaries, nginx_binary, tmp_path_factory):
    folder = Path(tempfile.mkdtemp(prefix="saltern-"))
    folder.chmod(0o755)
    programs = [installed.parent, *binaries.folders, Path(nginx_binary).parent]
    host = Installation(folder, programs, SALTERN_ROTATION_GRACE_SECONDS="1", SALTERN_LOG_LEVEL="info")
    try:
        with serve_in_thread(key=SERVER_KEY) as simulator:
            del simulator.models[1:]
            host.up()
            printed = host.execute("web", "saltern", "manage", "shell", "--no-imports", "--command", ADD_PEOPLE)
            host.tokens = json.loads(printed)
            server = {"urls": [simulator.url], "api_key": SERVER_KEY, "routes": ["chat"], "hidden_engines": 1}
            host.api("operator").post("servers/", name="simulated", **server)
            yield host
    finally:
        host.stop()
        shutil.move(folder / "logs", tmp_path_factory.mktemp("installation"))
        shutil.rmtree(folder)


@pytest.fixture(scope="module")
def tenants(installation):
    with ThreadPoolExecutor() as pool:
        return list(pool.map(lambda _: onboard(installation, verify=installation.authority), range(3)))


@pytest.fixture(scope="module")
def backup(installation, tenants, tmp_path_factory):
    installation.follow(steps_under("Take a backup"), folder := tmp_path_factory.mktemp("backup"))
    return folder


def steps_under(heading):
    section = (ROOT / "docs/backup-and-restore.md").read_text().partition(f"## {heading}\n")[2]
    return re.search(r"```sh\n(.*?)```", section, re.DOTALL)[1]


def test_tenants_are_served_through_the_edge_and_kept_apart(tenants):
    first, second, _ = tenants

    assert [first.cached_tokens(PROMPT), second.cached_tokens(PROMPT)] == [0, 0]
    assert [first.cached_tokens(PROMPT) > 0 for _ in range(4)] == [True] * 4
    assert first.request("GET", "/metrics").status_code == 404


def test_two_web_processes_and_two_workers_keep_one_history(installation, tenants):
    owner, security = installation.api("owner"), installation.api("security")
    with ThreadPoolExecutor(12) as pool:
        rotations = pool.map(installation.rotate, tenants)
        keys = list(pool.map(lambda n: owner.post(f"tenants/{tenants[0].slug}/keys/", name=f"key {n}"), range(8)))
        revoke = f"keys/{keys[0]['id']}/revoke/"
        answers = list(pool.map(lambda _: owner.request("POST", revoke, json={"reason": "Once"}), range(8)))
        list(rotations)

    assert sorted(answer.ok for answer in answers) == [False] * 7 + [True]
    assert security.get("changes/verify/")["ok"]
    assert len(security.list("changes/", action="rotation.completed")) == len(security.list("rotations/"))
    logs = installation.logs()
    served = [line for line in map(json.loads, logs["web.1"].splitlines()) if "method" in line]
    assert len({line["process"] for line in served}) == 2
    assert all("advance_rotations" in logs[worker] for worker in ("worker.1", "worker.2"))


def test_a_person_signs_in_behind_the_proxy_under_the_strict_policy(installation, new_page):
    printed = installation.execute("web", "saltern", "recover", "security@saltern.test", "--reason", "A test")
    link = re.search(r"https://\S+", printed).group()
    page, complaints = new_page(ignore_https_errors=True), []
    page.on("console", lambda message: message.type == "error" and complaints.append(message.text))

    headers = page.goto(link).headers
    page.get_by_role("button", name="Sign in").click()
    page.get_by_text("You signed in by a recovery link").wait_for()

    assert complaints == []
    assert "default-src 'none'" in headers["content-security-policy"]
    assert "unsafe" not in headers["content-security-policy"]
    assert "max-age=31536000" in headers["strict-transport-security"]
    assert all(cookie["secure"] and cookie["name"].startswith("__Host-") for cookie in page.context.cookies())
    assert link.split("/")[-2] not in str(installation.logs())


def test_there_is_no_local_sign_in(installation):
    assert send("GET", f"{installation.portal}/sign-in/link/1/a/", "", verify=installation.authority).status_code == 404


def test_behind_the_proxy_pages_redirect_while_gateways_and_prometheus_are_served(installation):
    web, token = installation.inside("web", 8400), installation.keys["token.gateway"]

    def get(url, **options):
        return send("GET", url, token, allow_redirects=False, verify=installation.authority, **options)

    def scraped():
        targets = get(f"{installation.inside('prometheus', 9090)}/api/v1/targets").json()["data"]["activeTargets"]
        return sorted(target["labels"]["job"] for target in targets if target["health"] == "up")

    assert get(f"{web}/tenants/", headers={"Host": "web:8400"}).headers["Location"] == f"{installation.portal}/tenants/"
    assert get(f"{web}/api/v1/gateway/config/", headers={"Host": "web:8400"}).ok
    assert get(f"{web}/api/v1/gateway/config/", headers={"Host": "other.test"}).status_code == 400
    assert get(f"{installation.portal}/api/v1/gateway/config/").status_code == 404
    wait_for(lambda: scraped() == ["saltern-gateway", "saltern-gateway", "saltern-portal", "vllm"], "all scraped")


def test_the_doctor_finds_each_role_in_order(installation, tenants):
    with ThreadPoolExecutor() as pool:
        web, worker, gateway = pool.map(
            lambda service: installation.execute(service, "saltern", "doctor"), ("web", "worker", "gateway-1")
        )

    assert "pass Django's deployment checks" in web
    assert "It answers over TLS" in web
    assert "The web process cannot read a salt. Tried on 3 in use" in web
    assert "The worker process cannot read a salt. Tried on 3 in use" in worker
    assert "The gateway can read salts. Tried on 3 in use" in gateway


def test_no_store_opens_without_its_password_or_under_an_unknown_authority(installation):
    url = (installation.folder / "secrets/worker/limits_url").read_text()

    with pytest.raises(redis.AuthenticationError):
        redis.Redis.from_url(re.sub(r"//.*@", "//", url), retry=None).ping()
    with pytest.raises(redis.ConnectionError, match="CERTIFICATE_VERIFY_FAILED"):
        redis.Redis.from_url(url.partition("?")[0], retry=None).ping()
    with pytest.raises(redis.exceptions.NoPermissionError):
        redis.Redis.from_url(url).delete("saltern:{limits}:replicas")
    with pytest.raises(requests.exceptions.SSLError):
        send("GET", f"https://127.0.0.1:{installation.port('vault', 8200)}/v1/sys/health", "")


def test_the_doctor_names_each_authority_that_is_not_trusted(installation, tmp_path):
    stranger = tmp_path / "stranger.pem"
    stranger.write_text(certificates.public_part(certificates.new_authority()))
    settings = {"SALTERN_VAULT_CA": str(stranger), "SALTERN_GATEWAY_CA": str(stranger)}
    for name in ("database_url", "broker_url", "limits_url"):
        url = (installation.folder / "secrets/worker" / name).read_text()
        (tmp_path / name).write_text(url.replace(installation.authority, str(stranger)))
        settings[f"SALTERN_{name.upper()}_FILE"] = str(tmp_path / name)

    done = installation.containers["worker"][0].execute("saltern", "doctor", env=settings)

    failed = re.findall(r"^failed +(\w+).*certificate.*\n +To mend", done.stdout.decode(), re.MULTILINE)
    assert (done.returncode, failed) == (1, ["PostgreSQL", "Broker", "Vault", "Limit", "Gateway"])


def test_logs_are_json_and_hold_no_secret(installation, tenants):
    logs, keys = installation.logs(), installation.keys
    secrets = re.findall(r"[\w.-]{28,}", json.dumps(keys | {"authority": ""}))
    secrets += [*installation.tokens.values(), *(tenant.key for tenant in tenants), SERVER_KEY]

    assert [name for name, text in logs.items() for secret in secrets if secret in text] == []
    for name in ("web.1", "beat.1", "gateway-1.1", "edge.1"):
        assert all(json.loads(line)["time"] for line in logs[name].splitlines()), name


def test_a_restarted_vault_is_unsealed(installation):
    (vault,) = installation.containers["vault"]

    vault.stop()
    vault.start()

    wait_for(lambda: "now unsealed" in installation.logs()["unsealer.1"], "the unsealer's report")


def test_a_database_restored_by_the_documented_steps_revives_no_key(installation, tenants, backup):
    kept, revoked, _ = tenants
    installation.api("owner").post(f"keys/{revoked.key_id}/revoke/", reason="After the backup")
    wait_for(lambda: revoked.statuses() == [401], "the revocation")
    wait_for(lambda: installation.api("owner").get(f"tenants/{revoked.slug}/")["rollout"]["confirmed"], "both replicas")

    installation.follow(steps_under("Restore the database alone"), backup)

    assert installation.api("owner").get(f"keys/{revoked.key_id}/")["revoked_at"] is None
    wait_for(lambda: installation.api("security").list("changes/", action="config.diverged"), "the alarm")
    assert (kept.statuses(), revoked.statuses()) == ([200], [401])


def test_a_lost_host_comes_back_from_its_backup_by_the_documented_steps(installation, tenants, backup):
    tenant, keys = tenants[0], installation.keys
    wait_for(lambda: tenant.cached_tokens(PROMPT), "a warm cache")
    installation.stop()
    for volume in ("secrets", "postgres", "vault", "limits", "prometheus", "gateway-1", "gateway-2"):
        shutil.rmtree(installation.folder / volume)

    installation.follow(steps_under("Restore everything"), backup)

    assert installation.keys == keys
    assert installation.api("security").get("changes/verify/")["ok"]
    # vLLM kept its cache, so a hit on the first answer shows that the very same salt is back.
    answer = wait_for(lambda: tenant.chat(PROMPT), "the restored key")
    assert answer.json()["usage"]["prompt_tokens_details"]["cached_tokens"] > 0
