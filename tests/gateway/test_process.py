"""`python -m gateway`, as an operator runs it."""

import fcntl
import json
import os
import socket
import subprocess
import sys

import msgspec
import pytest
import redis
import requests

from gateway.contract import Limits
from gateway.environment import SettingError
from gateway.settings import Settings
from tests.gateway.configs import SALT, SERVER_KEY, secret, tenant
from tests.gateway.error_paths import ECHOES, provoke_errors
from tests.gateway.rig import Endpoint, environment_for
from tests.polling import TIMEOUT, wait_for

COMMAND = [sys.executable, "-m", "gateway"]


@pytest.mark.slow
def test_no_error_path_leaves_a_key_or_a_salt_anywhere(rig, sim, tmp_path):
    rig.portal.change([tenant(limits=Limits(rpm=99, tpm=10**6))])
    gateway = Endpoint(rig.settings())
    with (tmp_path / "log").open("wb") as log:
        process = subprocess.Popen(COMMAND, env=environment_for(gateway.settings), stdout=log, stderr=log)
    try:
        wait_for(lambda: gateway.internal("/ready").ok, ignoring=(requests.ConnectionError,))
        replies = provoke_errors(gateway.url, sim, key=secret("a"), salt=SALT)
        pages = [gateway.internal(path).text for path in ("/metrics", "/ready")]
    finally:
        process.terminate()
    assert process.wait(60) == 0

    assert all("error" in reply for reply in replies)
    assert sum("[redacted]" in reply for reply in replies) >= ECHOES
    lines = (tmp_path / "log").read_text().splitlines()
    assert sum("route" in json.loads(line) for line in lines) == len(replies) - 1
    with redis.Redis.from_url(rig.redis_url) as client:
        stored = [name + client.dump(name) for name in client.scan_iter()]
    files = [path.read_bytes() for path in gateway.settings.state.rglob("*") if path.is_file()]
    reported = msgspec.json.encode([rig.portal.statuses, rig.portal.batches])
    everything = repr([replies, pages, lines, stored, files, reported])
    for hidden in (SALT, SERVER_KEY, secret("a"), gateway.settings.vault.secret_id):
        assert hidden[-12:] not in everything


@pytest.mark.slow
def test_a_log_that_cannot_be_written_holds_up_neither_a_revocation_nor_the_exit(rig):
    gateway, (reading, writing) = Endpoint(rig.settings()), os.pipe()
    with open(reading, "rb"), open(writing, "wb", buffering=0) as full:
        full.write(b"x" * fcntl.fcntl(full, fcntl.F_GETPIPE_SZ))
        environment = environment_for(gateway.settings)
        process = subprocess.Popen(COMMAND, env=environment, stdout=subprocess.DEVNULL, stderr=full)
        try:
            wait_for(lambda: gateway.internal("/ready").ok, ignoring=(requests.ConnectionError,))
            assert gateway.post(name="a").ok
            rig.portal.change([tenant("a", keys=[])])
            wait_for(lambda: gateway.post(name="a").status_code == 401)
            process.terminate()
            assert process.wait(60) == 0
        finally:
            process.kill()


@pytest.mark.slow
def test_a_taken_port_gets_a_plain_message(rig):
    settings = rig.settings()
    with socket.create_server(settings.listen):
        result = subprocess.run(COMMAND, env=environment_for(settings), capture_output=True, text=True, timeout=TIMEOUT)
    assert result.returncode == 1
    assert result.stderr.endswith("Address already in use. Change SALTERN_GATEWAY_LISTEN.\n")


def test_a_bad_setting_is_named(rig, monkeypatch):
    for name, value in environment_for(rig.settings()).items():
        monkeypatch.setenv(name, value)
    assert Settings.from_environment().max_body_bytes == 32 * 2**20
    bad = {
        "PORTAL_URL": "portal:8400",
        "GATEWAY_TOKEN": "",
        "LIMITS_URL": "http://:password@redis",
        "GATEWAY_LISTEN": "8401",
        "GATEWAY_REPLICA": "two words",
        "GATEWAY_CLIENT_TIMEOUT": "0",
        "UPSTREAM_CA": __file__,
    }
    for name, value in bad.items():
        with monkeypatch.context() as patch:
            patch.setenv(f"SALTERN_{name}", value)
            with pytest.raises(SettingError, match=f"SALTERN_{name}") as caught:
                Settings.from_environment()
        assert "password" not in str(caught.value)
