"""The release fills a state folder, and today's code starts on it.

One more gateway of the release runs outside the stack. It serves every route from before the upgrade to the last test.
"""

import re
import sys
import threading
import uuid
from collections import Counter
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from types import SimpleNamespace

import psutil
import pytest
import requests
from celery import Celery
from click.testing import CliRunner

from gateway.contract import ROUTES
from portal.cli import verify
from portal.stack.state import free_port
from simulator import serve_in_thread
from tests.e2e.stack import Stack
from tests.gateway.configs import body
from tests.gateway.programs import listening
from tests.polling import wait_for
from tests.upgrade.filling import build_pack, fill_register, sign_in

RELEASED_ROUTES = ("chat", "completions", "responses", "messages", "embeddings", "rerank")
TODAYS, RELEASED = 0, 1  # The gateways, after the upgrade.
#: More than two blocks of the prefix cache.
PROMPT = " ".join(uuid.uuid4().hex for _ in range(12))

#: Each must show after the upgrade all that it showed before.
STORED = [
    *("changes/", "checkpoints/", "changes/public-key/", "evidence-packs/", "people/", "duties/", "policy/", "tokens/"),
    *("servers/", "models/", "gateway-credentials/", "tenants/", "requests/", "rotations/"),
    *(f"tenants/{slug}/keys/" for slug in ("live", "suspended")),
    *(f"tenants/{slug}/request/" for slug in ("live", "pending", "half-signed")),
    *("schedules/overrides/", "freezes/", "tenants/live/rotation-plan/"),
]
#: These fields move with time, or with the replicas' reports.
MOVING = {"rollout", "last_used_at", "discovered_at"}


def read_stored(stack):
    security = stack.api("security")
    return {path: security.get(path, page_size=1000) for path in STORED}


def losses(before, after, place=""):
    """Where `after` lacks something that `before` has. It may have more fields, and lists may have more entries."""
    if isinstance(before, dict) and isinstance(after, dict):
        for name in before.keys() - MOVING:
            yield from losses(before[name], after.get(name, "(absent)"), f"{place} {name}")
    elif isinstance(before, list) and isinstance(after, list) and after:
        for entry in before:
            yield from min((list(losses(entry, other, place)) for other in after), key=len)
    elif before != after and before != []:
        yield f"{place}: {before!r} is now {after!r}"


def use_every_route(tenant, gateway):
    def status(route):
        sent = body(route) | {"model": "sim-embed" if route in {"embeddings", "rerank"} else "sim-chat"}
        try:
            return tenant.request("POST", ROUTES[route], gateway=gateway, json=sent).status_code
        except requests.RequestException as error:
            return type(error).__name__

    return {route: status(route) for route in RELEASED_ROUTES}


def all_serve(statuses):
    return set(statuses.values()) == {200}


@contextmanager
def released_gateway(release, stack, folder):
    listen, internal = free_port(), free_port()
    own = {"LISTEN": f"127.0.0.1:{listen}", "INTERNAL": f"127.0.0.1:{internal}", "REPLICA": "released"}
    own["STATE"] = str(folder / "gateway")
    settings = stack.secrets["settings.gateway"] | {f"SALTERN_GATEWAY_{name}": value for name, value in own.items()}
    command = [sys.executable, "-m", "gateway"]
    with listening(command, listen, folder / "gateway.log", cwd=release, env=stack.env | settings):
        yield f"http://127.0.0.1:{listen}"


class Traffic:
    """Counts what the released gateway answers, by route and status."""

    def __init__(self, tenant):
        self.seen, self._tenant, self._ended = Counter(), tenant, threading.Event()
        self._thread = threading.Thread(target=self._send)
        self._thread.start()

    def end(self):
        self._ended.set()
        self._thread.join()

    def _send(self):
        while not self._ended.wait(0.5):
            self.seen.update(use_every_route(self._tenant, RELEASED).items())


@pytest.fixture(scope="module")
def upgraded(release, tmp_path_factory):
    folder = tmp_path_factory.mktemp("upgrade")
    with ExitStack() as running:
        vllm = running.enter_context(serve_in_thread(key="upstream-key", record=True))
        flags = ("--upstream", vllm.url, "--upstream-key", "upstream-key")
        old = Stack(folder, *flags, cwd=release)
        running.callback(old.discard)
        old.start()
        assert psutil.Process(old.pids["web"]).environ()["PYTHONPATH"].startswith(str(release))
        keys = fill_register(old)
        gateways = [*old.gateways, running.enter_context(released_gateway(release, old, folder))]
        keys = SimpleNamespace(**{name: replace(holder, gateways=gateways) for name, holder in vars(keys).items()})
        wait_for(lambda: all_serve(use_every_route(keys.live, RELEASED)), "every route to open")
        assert keys.live.cached_tokens(PROMPT) == 0
        wait_for(lambda: old.api("owner").get("tenants/live/usage/")["requests"], "some usage")
        pack = build_pack(old)
        before = SimpleNamespace(
            tokens=old.ready["tokens"],
            salt=old.salt_of("live"),
            session=sign_in(old, "security"),
            pack=(pack, old.api("auditor").request("GET", pack).content),
            stored=read_stored(old),
        )

        traffic = Traffic(keys.live)
        running.callback(traffic.end)
        assert old.stop() == 0
        stack = Stack(folder, *flags, "--upstream-engines=1", port=old.port, env={"SALTERN_LOG_LEVEL": "info"})
        running.callback(stack.discard)
        stack.start()
        yield SimpleNamespace(
            stack=stack,
            vllm=vllm,
            keys=keys,
            traffic=traffic,
            before=before,
            first_answers=use_every_route(keys.live, TODAYS),
            stored=read_stored(stack),
        )


def test_all_that_was_stored_reads_the_same(upgraded):
    assert list(losses(upgraded.before.stored, upgraded.stored)) == []
    assert upgraded.stack.ready["tokens"] == upgraded.before.tokens


def test_old_keys_serve_every_route_at_once_and_find_their_cache_warm(upgraded):
    assert all_serve(upgraded.first_answers), upgraded.first_answers
    assert upgraded.stack.salt_of("live") == upgraded.before.salt
    assert upgraded.keys.live.cached_tokens(PROMPT, gateway=TODAYS) > 0


def test_what_was_revoked_or_suspended_stays_so(upgraded):
    assert upgraded.keys.revoked.statuses() == [401, 401]
    assert [upgraded.keys.suspended.chat(gateway=each).status_code for each in (TODAYS, RELEASED)] == [403, 403]


def test_a_session_outlasts_the_upgrade_and_every_kind_of_page_opens(upgraded):
    portal, session = upgraded.stack.portal, upgraded.before.session
    paths, kinds = ["/"], {"/"}
    for path in paths:
        page = session.get(portal + path, timeout=60)
        assert (page.status_code, "/sign-in/" in page.url) == (200, False), path
        for link in re.findall(
            r'<a [^>]*href="(/[^"?#]*)', page.text if "html" in page.headers["Content-Type"] else ""
        ):
            if (kind := re.sub(r"[^/]*\d[^/]*", "ID", link)) not in kinds and not link.startswith("/api/"):
                kinds.add(kind)
                paths.append(link)
    assert {"/tenants/live/", "/tenants/half-signed/"} < kinds


def test_a_message_queued_under_a_released_task_name_runs(upgraded, released):
    stack = upgraded.stack
    with Celery(broker=stack.secrets["settings.worker"]["SALTERN_BROKER_URL"], set_as_current=False) as sender:
        sent = {sender.send_task(name, queue=queue).id: name for name, queue in released["tasks"].items()}

    def all_ran():
        logs = "".join(stack.logs().values())
        waiting = [name for task, name in sent.items() if f"[{task}] succeeded" not in logs]
        assert not waiting, waiting
        return sent

    wait_for(all_ran, "the workers", ignoring=(AssertionError,))


def test_half_signed_requests_need_only_the_signature_that_they_lacked(upgraded):
    security, live = upgraded.stack.api("security"), upgraded.keys.live
    for slug in ("half-signed", "live"):
        security.post(f"tenants/{slug}/confirm-isolation/", reason="After the upgrade")

    wait_for(lambda: security.get("tenants/half-signed/")["status"] == "live", "go-live")
    assert security.get("tenants/half-signed/")["rollout"]["confirmed_by"] == ["local-1", "released"]
    wait_for(lambda: live.chat(model="sim-large", gateway=RELEASED).ok, "the added model")
    assert security.get("tenants/pending/")["status"] == "pending"


def test_the_released_gateway_follows_a_rotation_and_a_revocation(upgraded):
    stack, live = upgraded.stack, upgraded.keys.live
    owner, security = stack.api("owner"), stack.api("security")
    rotation = f"rotations/{security.post('tenants/live/rotations/', reason='After the upgrade')['id']}/"
    key = owner.post("tenants/live/keys/", name="second")
    second = replace(live, key=key["secret"])
    wait_for(lambda: second.statuses() == [200, 200], "both gateways to accept a new key")
    owner.post(f"keys/{key['id']}/revoke/", reason="It leaked")
    wait_for(lambda: second.statuses() == [401, 401], "both gateways to refuse it")

    wait_for(lambda: security.get(rotation)["status"] == "completed", "the rotation")
    marker = uuid.uuid4().hex
    assert live.chat(marker, gateway=RELEASED).ok
    (salt,) = [each.body["cache_salt"] for each in list(upgraded.vllm.requests) if marker in str(each.body)]
    assert salt == stack.salt_of("live") != upgraded.before.salt


def test_the_chain_goes_on_and_old_and_new_packs_verify_with_the_old_key(upgraded, tmp_path):
    auditor, (path, old_pack) = upgraded.stack.api("auditor"), upgraded.before.pack
    assert auditor.get("changes/verify/")["ok"]
    assert auditor.request("GET", path).content == old_pack

    (tmp_path / "key.pem").write_text(upgraded.before.stored["changes/public-key/"]["pem"])
    for pack in (old_pack, auditor.request("GET", build_pack(upgraded.stack)).content):
        (tmp_path / "pack.zip").write_bytes(pack)
        result = CliRunner().invoke(verify.command, [str(tmp_path / "pack.zip"), "--key", str(tmp_path / "key.pem")])
        assert result.exit_code == 0, result.output


def test_the_released_gateway_never_refused_a_route_and_all_usage_is_in_the_ledger(upgraded):
    upgraded.traffic.end()
    assert set(upgraded.traffic.seen) == {(route, 200) for route in RELEASED_ROUTES}

    # The checks' probes are not billed. Unlike the tenant, they never send this text.
    bodies = [each.body for each in upgraded.vllm.requests if "'Hello'" in str(each.body)]
    served = sum(sent["model"] == "sim-embed" for sent in bodies)

    def billed():
        rows = upgraded.stack.api("owner").get("tenants/live/usage/")["by_key"]
        return sum(row["requests"] for row in rows if row["model"] == "sim-embed")

    wait_for(lambda: billed() >= served, "the last batch of usage")
    assert billed() == served
