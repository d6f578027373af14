"""Real nginx and real LiteLLM, for tests and benchmarks."""

import fcntl
import json
import os
import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from tests.polling import wait_for

ROOT = Path(__file__).parents[2]
LITELLM = "1.108.22"


@contextmanager
def listening(command, port, log, **options):
    with log.open("ab") as output:
        process = subprocess.Popen(command, stdout=output, stderr=output, **{"cwd": ROOT} | options)

    def accepts():
        assert process.poll() is None, log.read_text()[-3000:]
        with socket.socket() as connection:
            return connection.connect_ex(("127.0.0.1", port)) == 0

    try:
        wait_for(accepts, f"{command[0]} to listen")
        yield process
    finally:
        process.terminate()
        try:
            process.wait(60)
        finally:
            process.kill()


def nginx(binary, folder, servers, port, prefix=()):
    """One process, so that it runs as whoever started it."""
    temporary = [f"{kind}_temp_path {folder};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")]
    (folder / "nginx.conf").write_text(
        f"{'user root;' if os.geteuid() == 0 else ''} daemon off; master_process off; pid {folder}/nginx.pid;\n"
        f"events {{ worker_connections 4096; }}\nhttp {{ access_log off; {' '.join(temporary)}\n{servers}\n}}\n"
    )
    command = [*prefix, binary, "-e", "stderr", "-p", str(folder), "-c", str(folder / "nginx.conf")]
    return listening(command, port, folder / "nginx.log")


def litellm_program():
    """LiteLLM has many dependencies of its own, so it gets its own environment, built once for all checkouts."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "saltern-litellm"
    home = cache / f"{LITELLM}-{sys.implementation.cache_tag}"
    cache.mkdir(parents=True, exist_ok=True)
    with (cache / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (home / "complete").exists():
            subprocess.run([sys.executable, "-m", "venv", "--clear", home], check=True)
            packages = [f"litellm[proxy]=={LITELLM}", "hiredis", "hvac", "msgspec", "prometheus-client"]
            subprocess.run([home / "bin" / "pip", "install", "--quiet", "--no-compile", *packages], check=True)
            (home / "complete").touch()
    return home / "bin" / "litellm"


def litellm(folder, config, port, environment, *flags, prefix=()):
    (folder / "litellm.yaml").write_text(json.dumps(config))
    command = [*prefix, litellm_program(), "--config", folder / "litellm.yaml", "--host", "127.0.0.1", "--port", port]
    offline = {"LITELLM_LOCAL_MODEL_COST_MAP": "True", "LITELLM_TELEMETRY_DISABLED": "true", "PYTHONPATH": str(ROOT)}
    command = [*map(str, command), *flags]
    return listening(command, port, folder / "litellm.log", env=environment | offline, cwd=folder)
