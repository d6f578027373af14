"""Starting, crashing and stopping the whole stack. A start is slow, so the long tests each follow one through a day."""

import re
import signal
import socket
import subprocess

import pytest

from portal.stack.service import is_alive

PROMPT = "A prompt long enough to fill several blocks of the cache. " * 60


def survivors(processes):
    return [process for process in processes if process.is_running() and is_alive(process.pid)]


def refusal(stack):
    assert stack.launch().process.wait(120) != 0
    assert "Traceback" not in stack.output
    assert not (stack.state / "ready.json").exists()
    return stack.output


def test_data_outlives_the_death_of_every_process_and_then_of_the_supervisor(new_stack, wait_for):
    # Settings meant for another deployment must not reach this one.
    stack = new_stack("--no-examples", "--gateways", "2", env={"SALTERN_DATABASE_URL_FILE": "/nonexistent"}).start()
    curl = re.search(r"curl .*", stack.output).group()
    assert b'"results":[]' in subprocess.run(curl, shell=True, capture_output=True, check=True).stdout
    tenant = stack.onboard()
    salt, first = stack.salt_of(tenant.slug), stack.ready

    stack.restart(*stack.pids)

    assert stack.salt_of(tenant.slug) == salt
    wait_for(lambda: tenant.cached_tokens(PROMPT), "a warm cache")
    assert stack.onboard().chat().ok

    orphans = stack.family()
    stack.stop(signal.SIGKILL)
    assert survivors(orphans)
    stack.flags = ["--no-examples"]
    stack.start()

    assert survivors(orphans) == []
    assert stack.ready["tokens"] == first["tokens"]
    assert stack.gateways == first["gateways"][:1]
    assert [folder.name for folder in (stack.state / "gateways").iterdir()] == ["local-1"]
    assert stack.salt_of(tenant.slug) == salt
    assert tenant.chat().ok

    family = stack.family()
    assert stack.stop(signal.SIGINT) == 0
    assert survivors(family) == []
    assert not (stack.state / "ready.json").exists()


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
