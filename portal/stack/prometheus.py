"""Prometheus on loopback, scraping the jobs it is given."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from portal.stack.binaries import Binaries
from portal.stack.service import Service, http_status
from portal.stack.state import HOST, State, write_private

Job = dict[str, Any]

#: A checkout has them and a wheel does not. Prometheus takes this as a pattern, and accepts no match.
RULES = Path(__file__).parents[2] / "deploy" / "prometheus" / "rules.yml"


def portal_jobs(portal_url: str, token_file: Path) -> list[Job]:
    """The portal, and the gateways and servers that it lists. The token is read at each use, so it may come later."""
    # Unlike a scrape, service discovery in Prometheus 2.34 has no default for the type.
    signed = {"authorization": {"type": "Bearer", "credentials_file": str(token_file)}}
    monitoring = f"{portal_url}/api/v1/monitoring"
    listed = [
        {"job_name": job, "http_sd_configs": [{"url": f"{monitoring}/{part}/", "refresh_interval": "2s", **signed}]}
        for job, part in (("saltern-gateway", "gateways"), ("vllm", "servers"))
    ]
    portal = {
        "metrics_path": "/api/v1/monitoring/metrics/",
        "static_configs": [{"targets": [urlsplit(portal_url).netloc]}],
    }
    return [*listed, {"job_name": "saltern-portal", **portal, **signed}]


class Prometheus(Service):
    def __init__(
        self, state: State, binaries: Binaries, jobs: Sequence[Job], *, interval: str = "5s", rules: Path | None = None
    ) -> None:
        super().__init__("prometheus", state)
        self.port = state.port(self.name)
        self.url = f"http://{HOST}:{self.port}"
        self.jobs = list(jobs)
        self._interval = interval
        self._rules = rules
        self._program = binaries.find("prometheus")
        self._config = state.folder(self.name) / "prometheus.yml"

    def prepare(self) -> None:
        # JSON is valid YAML.
        config = {
            "global": {"scrape_interval": self._interval, "evaluation_interval": self._interval},
            "rule_files": [str(self._rules)] if self._rules else [],
            "scrape_configs": self.jobs,
        }
        write_private(self._config, json.dumps(config, indent=2))

    def command(self) -> list[str]:
        return [
            self._program,
            f"--config.file={self._config}",
            f"--storage.tsdb.path={self._config.with_name('data')}",
            "--storage.tsdb.retention.time=35d",
            f"--web.listen-address={HOST}:{self.port}",
        ]

    def answers(self) -> bool:
        return http_status(f"{self.url}/-/ready") == 200
