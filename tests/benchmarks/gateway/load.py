"""Runs wrk against a proxy, and notes what the proxy's process spent on it."""

import json
import subprocess
import time
from dataclasses import dataclass, field

import psutil

from gateway.contract import ROUTES
from tests.gateway.configs import body, secret

SCRIPT = """
wrk.method = "POST"
wrk.headers["Content-Type"] = "application/json"
wrk.headers["Authorization"] = "Bearer %s"
wrk.body = [==[%s]==]
function done(summary, latency)
  local e = summary.errors
  io.write(string.format("\\n[%%d, %%d, %%d, %%d, %%d]", summary.requests, summary.duration, summary.bytes,
    latency:percentile(50), e.connect + e.read + e.write + e.status))
end
"""


@dataclass
class Run:
    requests: int
    seconds: float
    bytes: int
    median_ms: float
    cpu_seconds: float


@dataclass
class Proxy:
    url: str
    process: psutil.Process
    headers: dict = field(default_factory=dict)

    @property
    def megabytes(self):
        return self.process.memory_info().rss / 1e6

    @property
    def cpu_seconds(self):
        return sum(self.process.cpu_times()[:2])

    def wait_until_idle(self):
        """What a proxy does after replying is its cost too, and must not fall into its rival's turn."""
        while self.process.cpu_percent(0.2) > 10:
            time.sleep(0.05)

    def load(self, folder, *, connections, seconds, size=1000, **fields):
        script = folder / "request.lua"
        script.write_text(SCRIPT % (secret("a"), json.dumps(body("chat", "salt " * (size // 5), **fields))))
        command = ["wrk", "-t1", f"-c{connections}", f"-d{seconds}s", "--timeout=30s", "-s", script]
        command += [f"-H{name}: {value}" for name, value in self.headers.items()]
        before = self.cpu_seconds
        output = subprocess.run([*command, self.url + ROUTES["chat"]], check=True, capture_output=True).stdout
        spent = self.cpu_seconds - before
        self.wait_until_idle()
        requests, microseconds, received, median, errors = json.loads(output.splitlines()[-1])
        assert requests, output.decode()
        assert not errors, output.decode()
        return Run(requests, microseconds / 1e6, received, median / 1000, spent)
