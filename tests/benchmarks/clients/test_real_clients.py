"""Runs real clients with their defaults through a gateway to the simulator, and keeps the shapes that they send.

    npm install --prefix DIR @openai/codex @anthropic-ai/claude-code
    python -m venv DIR/py && DIR/py/bin/pip install openai-agents langchain langchain-openai langchain-anthropic
    CLIENTS=DIR unshare -n sh -c 'ip link set lo up && .venv/bin/pytest -s tests/benchmarks/clients/test_*.py'

Each has a fresh home, and no network but loopback. tests/gateway/test_client_shapes.py replays the shapes.
"""

import json
import os
import socket
import subprocess
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
import requests

from gateway.contract import DROPPED_HEADER
from simulator import serve_in_thread
from simulator.answers import SENTENCE, choose_answer
from simulator.engine import Model
from tests.gateway.configs import SERVER_KEY, model, secret, server, tenant
from tests.gateway.rig import rigged, store_the_cast

HERE, CLIENTS = Path(__file__).parent, Path(os.environ["CLIENTS"])
SHAPES = HERE.parents[1] / "gateway" / "client_shapes"
PROMPT = "Which tide is it?"
SCHEMA = {"type": "object", "properties": {"harbour": {"type": "string"}}, "required": ["harbour"]}
CLAUDE = [CLIENTS / "node_modules/@anthropic-ai/claude-code-linux-x64/claude", "--model", "chat", "-p"]
#: Each client's commands, and the tool that the simulated model calls once.
RUNS = {
    "codex": ([[CLIENTS / "node_modules/.bin/codex", "exec", "--skip-git-repo-check", PROMPT]], "exec_command"),
    "claude-code": ([[*CLAUDE, PROMPT], [*CLAUDE, "/context"]], "Read"),
    "agents-sdk": ([[CLIENTS / "py/bin/python", HERE / "agents_sdk.py"]], "tide"),
    "langchain": ([[CLIENTS / "py/bin/python", HERE / "langchain_app.py"]], "tide"),
}
CODEX_CONFIG = """model = "chat"
model_provider = "saltern"
[model_providers.saltern]
name = "Saltern"
base_url = "{url}/v1"
env_key = "OPENAI_API_KEY"
"""


@contextmanager
def recorder(gateway, seen):
    class Handler(BaseHTTPRequestHandler):
        def relay(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            reply = requests.request(self.command, gateway.url + self.path, data=body, headers=self.headers, timeout=90)
            seen.append((self.command, self.path, self.headers, body, reply))
            self.send_response(reply.status_code)
            self.send_header("Content-Type", reply.headers["Content-Type"])
            self.end_headers()
            self.wfile.write(reply.content)

        do_GET = do_POST = do_HEAD = relay

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as listener:
        threading.Thread(target=listener.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{listener.server_port}"
        listener.shutdown()


def shape_of(value, name=""):
    """The structure, with none of the client's own prompts, schemas or ids, and one of each kind of item."""
    if name in ("parameters", "input_schema", "schema"):
        return SCHEMA
    if isinstance(value, dict):
        return {key: shape_of(item, key) for key, item in value.items()}
    if isinstance(value, list):
        return list({json.dumps(shaped): shaped for shaped in map(shape_of, value)}.values())
    if not isinstance(value, str) or name in ("type", "role", "model", "status", "effort", "summary", "tool_choice"):
        return value
    plain = {"name": "tide", "arguments": "{}", "encoding_format": value, "display": value, "keep": value}
    return plain.get(name, "id-1" if name.endswith(("id", "_key")) else value if "." in value[9:10] else PROMPT)


@pytest.mark.parametrize("client", RUNS)
def test_a_client_works_with_its_defaults(client, tmp_path, empty_redis_url, vault_server, monkeypatch):
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "Run this in a network namespace of its own."
    commands, tool = RUNS[client]
    called = set()
    for route in ("completions", "responses", "messages"):

        def answer(tools, choice, output_format, route=route):
            if route in called or f'"name": "{tool}"' not in json.dumps(tools):
                return choose_answer(tools, choice, output_format)
            called.add(route)
            return choose_answer(tools, {"name": tool}, None)

        monkeypatch.setattr(f"simulator.routes.{route}.choose_answer", answer)
    store_the_cast(vault_server)
    served, seen = [Model("sim-chat", "generate", 400_000), Model("sim-embed", "embed", 8192)], []
    with (
        serve_in_thread(key=SERVER_KEY, models=served) as sim,
        rigged(tmp_path, empty_redis_url, vault_server.access("gateway")) as rig,
    ):
        models = [model(name, upstream_name=f"sim-{name}") for name in ("chat", "embed")]
        rig.portal.change([tenant()], [server(sim.url, models=models)])
        gateway, home = rig.start(), tmp_path / "home"
        with recorder(gateway, seen) as url:
            (home / ".codex").mkdir(parents=True)
            (home / ".codex/config.toml").write_text(CODEX_CONFIG.format(url=url))
            settings = {"HOME": str(home), "PATH": os.environ["PATH"], "OPENAI_BASE_URL": f"{url}/v1"}
            settings |= {"ANTHROPIC_BASE_URL": url, "ANTHROPIC_API_KEY": secret("a"), "OPENAI_API_KEY": secret("a")}
            options = {"env": settings, "cwd": home, "stdin": subprocess.DEVNULL, "text": True, "timeout": 200}
            runs = [subprocess.run(command, capture_output=True, **options) for command in commands]
        signs = [gateway.metric(f"saltern_{sign}_total", tenant="a") for sign in ("one_token_requests", "client_salts")]
        signs.append(gateway.metric("saltern_refusals_total", tenant="a", reason="path"))

    shapes = {}
    for method, path, headers, body, reply in seen:
        print(method, path, reply.status_code, reply.headers.get(DROPPED_HEADER, ""), "" if reply.ok else reply.text)
        kept = {name: headers[name] for name in ("anthropic-version", "anthropic-beta") if name in headers}
        shape = {"method": method, "path": path, "headers": kept, "body": shape_of(json.loads(body or "null"))}
        shapes[json.dumps(shape)] = shape | {"status": reply.status_code, "dropped": reply.headers.get(DROPPED_HEADER)}
    SHAPES.mkdir(exist_ok=True)
    (SHAPES / f"{client}.jsonl").write_text("".join(f"{json.dumps(shape)}\n" for shape in shapes.values()))
    assert [run.returncode for run in runs] == [0] * len(runs), [run.stderr[-3000:] for run in runs]
    assert SENTENCE in runs[0].stdout
    assert called
    assert all(reply.ok for method, *_, reply in seen if method == "POST")
    assert signs == [0, 0, 0]
