"""The state folder: its ports, its secrets and the processes recorded in it."""

import json
import shutil
import socket
import sys

import pytest

from portal.stack import StackError
from portal.stack.service import Service, end_orphans
from portal.stack.state import State


class Sleeper(Service):
    def command(self):
        return [sys.executable, "-c", "import time; time.sleep(600)"]


@pytest.fixture
def sleeper(tmp_path):
    (tmp_path / "state").mkdir()
    service = Sleeper("sleeper", State(tmp_path / "state"))
    service.spawn()
    yield service
    service.stop()


def test_ports_and_passwords_are_remembered(tmp_path):
    first, second = State(tmp_path), State(tmp_path)

    assert (first.port("vault"), first.password("redis")) == (second.port("vault"), second.password("redis"))
    assert first.port("vault") != first.port("redis")
    assert second.moved_ports == []


def test_a_remembered_port_that_is_taken_moves_and_says_so(tmp_path):
    port = State(tmp_path).port("vault")
    state = State(tmp_path)

    with socket.create_server(("127.0.0.1", port)):
        assert state.port("vault") != port

    assert state.moved_ports == ["vault"]
    assert State(tmp_path).port("vault") == state.port("vault")


def test_a_remembered_port_gives_way_to_the_portal(tmp_path):
    port = State(tmp_path).port("vault")
    state = State(tmp_path)

    state.claim_port("portal", port)

    assert state.port("vault") != port


@pytest.mark.parametrize("content", [b"", b"{", b"[]", b"\xff"])
def test_damaged_secrets_are_reported_and_never_replaced(tmp_path, content):
    (tmp_path / "secrets.json").write_bytes(content)

    with pytest.raises(StackError, match=r"secrets\.json is damaged"):
        State(tmp_path).password("redis")

    assert (tmp_path / "secrets.json").read_bytes() == content


def test_a_recorded_process_is_ended_as_an_orphan(sleeper):
    assert end_orphans(sleeper.state) == 1
    assert not sleeper.running


def test_a_stranger_that_has_been_given_a_recorded_pid_is_left_alone(sleeper):
    path = sleeper.state.path / "pids" / "sleeper.json"
    record = json.loads(path.read_text())
    path.write_text(json.dumps(record | {"created": record["created"] - 3600}))

    assert end_orphans(sleeper.state) == 0
    assert sleeper.running


def test_a_copy_of_a_running_folder_leaves_the_originals_processes_alone(sleeper, tmp_path):
    copy = shutil.copytree(sleeper.state.path, tmp_path / "copy")

    assert end_orphans(State(copy)) == 0
    assert sleeper.running
