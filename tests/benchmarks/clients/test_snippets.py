"""The Connect page's snippets for coding agents, run as they stand. Set up and run as test_real_clients.py is."""

import os
import socket
import subprocess
from pathlib import Path

import pytest

from gateway.contract import ROUTES
from simulator import serve_in_thread
from simulator.answers import SENTENCE
from simulator.engine import Model
from tenants.snippets import KEY_VARIABLE, snippets
from tests.gateway.configs import SERVER_KEY, model, secret, server, tenant
from tests.gateway.rig import rigged, store_the_cast

MODULES = Path(os.environ["CLIENTS"], "node_modules")


@pytest.mark.parametrize("client", ["Claude Code", "Codex"])
def test_an_agent_answers_with_its_snippet(client, tmp_path, empty_redis_url, vault_server):
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "Run this in a network namespace of its own."
    store_the_cast(vault_server)
    with (
        serve_in_thread(key=SERVER_KEY, models=[Model("sim-chat", "generate", 400_000)]) as sim,
        rigged(tmp_path, empty_redis_url, vault_server.access("gateway")) as rig,
    ):
        rig.portal.change([tenant()], [server(sim.url, models=[model("chat", upstream_name="sim-chat")])])
        (text,) = [one.text for one in snippets(rig.start().url, "chat", ROUTES) if one.client == client]
        home, command = tmp_path / "home", f"{text} -p Hello"
        (home / ".codex").mkdir(parents=True)
        if client == "Codex":
            (home / ".codex/config.toml").write_text(text)
            command = "codex exec --skip-git-repo-check Hello"
        path = f"{MODULES}/@anthropic-ai/claude-code-linux-x64:{MODULES}/.bin:{os.environ['PATH']}"
        options = {"env": {"HOME": str(home), "PATH": path, KEY_VARIABLE: secret("a")}, "cwd": home, "timeout": 200}
        done = subprocess.run(
            ["sh", "-c", command], stdin=subprocess.DEVNULL, capture_output=True, text=True, **options
        )
    assert SENTENCE in done.stdout, done.stderr[-3000:]
