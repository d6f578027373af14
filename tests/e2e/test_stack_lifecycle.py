"""Starts that are refused or interrupted. tests/deploy/test_install.py crashes and stops a stack that is running."""

import signal
import socket

import pytest

from tests.e2e.stack import survivors
from tests.polling import TIMEOUT


def refusal(stack):
    assert stack.launch().process.wait(TIMEOUT) != 0
    assert "Traceback" not in stack.output
    assert not (stack.state / "ready.json").exists()
    return stack.output


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
def test_a_signal_during_the_first_start_leaves_no_process(new_stack, wait_for, number):
    stack = new_stack().launch()
    family = wait_for(lambda: len(started := stack.family()) >= 4 and started, "the first processes")

    assert stack.stop(number) == 0
    assert survivors(family) == []
    assert list((stack.state / "pids").iterdir()) == []
    assert "Traceback" not in stack.output


def test_a_taken_port_is_named(new_stack):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert f"Port {port} is already in use" in refusal(new_stack(port=port))


def test_an_upstream_that_does_not_answer_is_named(new_stack):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{deaf.getsockname()[1]}"
        assert f"No server answers at {url} " in refusal(new_stack("--upstream", f"{url}/v1/"))


def test_a_failed_download_says_what_to_do(new_stack, tmp_path):
    settings = {"SALTERN_CHANNEL": (tmp_path / "no-mirror").as_uri(), "SALTERN_CACHE": str(tmp_path)}

    message = refusal(new_stack(env=settings | {"SALTERN_BINARIES": ""}))

    assert "Could not download postgresql" in message
    assert "SALTERN_BINARIES" in message


def test_a_program_missing_from_the_installed_binaries_is_named(new_stack, tmp_path):
    assert f"no program named valkey-server or redis-server in {tmp_path}" in refusal(
        new_stack(env={"SALTERN_BINARIES": str(tmp_path)})
    )
