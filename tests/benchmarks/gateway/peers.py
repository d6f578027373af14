"""The other proxies in the speed table. Each is installed once, in a cache folder, and listens on loopback alone."""

import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from secrets import token_hex

import psutil

from portal.stack.binaries import fetch
from portal.stack.state import free_port
from tests.benchmarks.gateway.load import Proxy
from tests.gateway.configs import SERVER_KEY
from tests.gateway.programs import listening, litellm, litellm_program
from tests.portal.signin.certified import NODE

PORTKEY, ROUTER = "1.15.2", "0.1.17"
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "saltern-peers"

#: Portkey has no option for its address.
_ON_LOOPBACK = """
const { Server } = require("node:net"), { listen } = Server.prototype;
Server.prototype.listen = function (port, ...rest) {
  return listen.call(this, port, "127.0.0.1", ...rest.filter((each) => typeof each === "function"));
};
"""


def install():
    return litellm_program(), _portkey_program(), _router_program()


def _portkey_program():
    programs, home = fetch([f"nodejs=={NODE}"]), CACHE / f"portkey-{PORTKEY}"
    node = programs.find("node")
    if not (home / "loopback.cjs").exists():
        flags = ["--prefix", home, "--ignore-scripts", "--no-audit", "--no-fund", "--no-update-notifier"]
        subprocess.run([node, programs.find("npm"), "install", *flags, f"@portkey-ai/gateway@{PORTKEY}"], check=True)
        (home / "loopback.cjs").write_text(_ON_LOOPBACK)
    return [node, "--require", home / "loopback.cjs", home / "node_modules/@portkey-ai/gateway/build/start-server.js"]


def _router_program():
    home = CACHE / f"vllm-router-{ROUTER}"
    if not (home / "complete").exists():
        subprocess.run([sys.executable, "-m", "venv", "--clear", home], check=True)
        subprocess.run([home / "bin/pip", "install", "--quiet", f"vllm-router=={ROUTER}"], check=True)
        (home / "complete").touch()
    return home / "bin/vllm-router"


@contextmanager
def litellm_proxy(folder, urls, pinned):
    hooks, port = "tests.benchmarks.gateway.peer", free_port()
    served = {"model": "hosted_vllm/served", "api_key": SERVER_KEY}
    config = {
        "model_list": [
            {"model_name": name, "litellm_params": served | {"api_base": f"{url}/v1"}} for name, url in urls.items()
        ],
        "general_settings": {"custom_auth": f"{hooks}.authenticate", "master_key": f"sk-{token_hex(32)}"},
        "litellm_settings": {"callbacks": [f"{hooks}.salter"]},
    }
    with litellm(folder, config, port, dict(os.environ), prefix=pinned) as process:
        yield Proxy(f"http://127.0.0.1:{port}", psutil.Process(process.pid))


@contextmanager
def portkey(folder, urls, pinned):
    port = free_port()
    command = [*pinned, *_portkey_program(), f"--port={port}", "--headless"]
    routing = {"x-portkey-provider": "openai", "x-portkey-custom-host": f"{urls['chat']}/v1"}
    with listening(command, port, folder / "portkey.log", env=os.environ | {"NODE_ENV": "production"}) as process:
        yield Proxy(f"http://127.0.0.1:{port}", psutil.Process(process.pid), routing)


@contextmanager
def vllm_router(folder, urls, pinned):
    port = free_port()
    command = [*pinned, _router_program(), "--host", "127.0.0.1", "--port", port, "--worker-urls", urls["chat"]]
    command += ["--prometheus-host", "127.0.0.1", "--prometheus-port", free_port()]
    command += ["--policy", "round_robin", "--log-level", "error"]
    with listening(list(map(str, command)), port, folder / "router.log") as process:
        yield Proxy(f"http://127.0.0.1:{port}", psutil.Process(process.pid))


PEERS = {"LiteLLM": litellm_proxy, "Portkey": portkey, "vllm-router": vllm_router}
