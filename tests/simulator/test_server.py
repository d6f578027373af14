import os
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import requests
from click.testing import CliRunner

from simulator import Faults, serve_in_thread
from simulator.__main__ import main
from tests.polling import wait_for
from tests.simulator.calls import CHAT, COMPLETIONS, EMBEDDINGS, KEY, RERANK, bodies, events, metric


def test_the_key_guards_v1_and_nothing_else(sim):
    for headers in [{}, {"Authorization": "Bearer wrong"}, {"x-api-key": KEY}]:
        reply = requests.get(f"{sim.url}/v1/models", headers=headers)
        assert (reply.status_code, reply.json()) == (401, {"error": "Unauthorized"})
    assert requests.get(f"{sim.url}/health").status_code == 200
    assert requests.post(f"{sim.url}/tokenize", json={"prompt": "sea salt"}).json()["count"] == 2
    assert requests.post(f"{sim.url}/invocations", json=bodies("Hello")[CHAT]).json()["object"] == "chat.completion"
    assert sim.usage.requests == 1


@pytest.mark.parametrize(
    ("path", "fields", "status"),
    [
        (CHAT, {"model": "sim-embed"}, 501),
        (EMBEDDINGS, {"model": "sim-chat"}, 501),
        (CHAT, {"cache_salt": "a/b"}, 400),
        (CHAT, {"cache_salt": "a" * 129}, 400),
        (CHAT, {"messages": "Hello"}, 400),
        (CHAT, {"max_tokens": 8192, "stream": True}, 400),
        (CHAT, {"tool_choice": "required"}, 400),
        (CHAT, {"structured_outputs": {"json": {"$ref": "#"}}}, 400),
        (COMPLETIONS, {"prompt": []}, 400),
        (RERANK, {"documents": []}, 400),
        ("/v1/unknown", {}, 404),
    ],
)
def test_a_bad_request_is_refused_and_not_counted(sim, post, path, fields, status):
    assert (post(path, **fields).status_code, sim.usage.requests) == (status, 0)


def test_rerank_puts_the_closest_document_first(post):
    results = post(RERANK, "sea salt", documents=["black pepper", "salt from the sea"], top_n=1).json()["results"]
    assert [result["index"] for result in results] == [1]


def test_pause_holds_requests_until_resume(sim, post):
    requests.post(f"{sim.url}/pause")
    with ThreadPoolExecutor() as pool:
        reply = pool.submit(post, CHAT)
        wait_for(lambda: metric(sim, "num_requests_waiting") == 1, "the request to wait")
        assert not reply.done()
        requests.post(f"{sim.url}/resume")
        assert reply.result().ok


def test_abort_requests_ends_a_running_stream(sim, post):
    sim.faults.token_delay = 3600
    stream = post(CHAT, stream=True)
    wait_for(lambda: sim.usage.completion_tokens, "the first token")
    assert metric(sim, "num_requests_running") == 1
    assert metric(sim, "kv_cache_usage_perc") > 0
    assert requests.post(f"{sim.url}/abort_requests").json()["aborted"] == 1
    assert events(stream.text)[-1]["choices"][0]["finish_reason"] == "abort"


def test_the_record_shows_what_arrived_and_who_left_early(sim, post):
    assert post(CHAT, stream=True, cache_salt="a").text.endswith("[DONE]\n\n")
    sim.faults.stall = "mid-stream"
    post(CHAT, stream=True).close()
    stayed, left = sim.requests
    wait_for(lambda: left.disconnected, "the disconnect to be noticed")
    assert (stayed.path, stayed.body["cache_salt"], stayed.disconnected) == (CHAT, "a", False)
    assert stayed.headers["authorization"] == f"Bearer {KEY}"
    assert not sim.jobs


def test_stopping_releases_a_stalled_request_and_nothing_was_recorded():
    with ThreadPoolExecutor() as pool, serve_in_thread(faults=Faults(stall="before-reply")) as sim:
        reply = pool.submit(requests.post, sim.url + CHAT, json=bodies("Hello")[CHAT], timeout=30)
        wait_for(lambda: sim.jobs, "the request to arrive")
    assert reply.result().json()["choices"][0]["finish_reason"] == "abort"
    assert sim.requests == []


def test_the_command_takes_its_key_and_faults_and_logs_no_salt():
    flags = ["--port", "0", "--echo-salt", "--vllm-version", "0.13.0", "--extra-field", CHAT, "novelty"]
    environment = os.environ | {"SALTERN_SIMULATOR_KEY": KEY}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen([sys.executable, "-m", "simulator", *flags], env=environment, **pipes) as process:
        try:
            url = process.stdout.readline().split()[-1]
            assert requests.get(f"{url}/version").json()["version"] == "0.13.0"
            assert "novelty" in requests.get(f"{url}/openapi.json").text
            assert requests.get(f"{url}/v1/models").status_code == 401
            assert "canary" in requests.post(f"{url}/invocations", json={"cache_salt": "canary"}).text
            with socket.create_connection(("127.0.0.1", int(url.rpartition(":")[2]))) as connection:
                connection.sendall(b'{"cache_salt": "canary"}\r\n\r\n')
                assert b" 400 " in connection.recv(100)
        finally:
            process.terminate()
        assert (process.stdout.read(), process.wait()) == ("", 0)


def test_a_taken_port_gets_a_plain_message(sim):
    result = CliRunner().invoke(main, ["--port", sim.url.rpartition(":")[2]])
    assert result.exit_code == 1
    assert "Choose another --port" in result.output
