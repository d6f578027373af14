"""The shipped Prometheus config and rules, run by Prometheus itself against what the portal exports."""

import re
import threading
from datetime import timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from django.utils import timezone

from gateway import series
from gateway.direct import direct_session
from portal.stack.prometheus import RULES, Prometheus
from portal.stack.state import State
from rotation.models import Plan, Rotation
from tenants.rollout.models import Divergence, Replica
from tests.polling import wait_for
from tests.services import running
from usage.models import Heartbeat
from usage.tasks import note_heartbeat, watch_tenants

ALL_RULES = set(re.findall(r"- alert: (\w+)", RULES.read_text()))


class Relay(BaseHTTPRequestHandler):
    """Serves the portal's replies to Prometheus, which could not see inside this test's transaction."""

    def do_GET(self):
        kind, content = self.server.replies.get(self.path, (None, b""))
        allowed = self.path == "/metrics" or self.headers["Authorization"] == "Bearer monitoring"
        self.send_response(200 if kind and allowed else 503)
        self.send_header("Content-Type", kind)
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *arguments):
        pass


class ShippedPrometheus(Prometheus):
    """Only the portal's address and the waiting times differ from the files in deploy/."""

    def prepare(self):
        config = RULES.with_name("prometheus.yml").read_text().replace("portal.example.org", self.portal)
        self._config.write_text(config.replace("https", "http").replace("15s", "500ms"))
        self._config.with_name("rules.yml").write_text(re.sub(r"for: \d+m", "for: 0s", RULES.read_text()))
        self._config.with_name("saltern-token").write_text("monitoring")

    def ask(self, route, **query):
        return direct_session().get(f"{self.url}/api/v1/{route}", params=query, timeout=30).json()["data"]

    def firing(self):
        alerts = self.ask("alerts")["alerts"]
        return {alert["labels"]["alertname"]: alert["annotations"]["summary"] for alert in alerts}


@pytest.fixture
def relay():
    with ThreadingHTTPServer(("127.0.0.1", 0), Relay) as server:
        server.replies, server.address = {}, f"127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.slow
def test_each_rule_is_silent_in_health_and_fires_on_its_fault(cast, relay, binaries, tmp_path, settings):
    settings.REPLICA_SILENCE_SECONDS = 600
    auditor, now = cast.api(cast.auditor), timezone.now()

    def export(config_expiry):
        for path in ("/api/v1/monitoring/metrics/", "/api/v1/monitoring/gateways/"):
            reply = auditor.get(path)
            relay.replies[path] = (reply["Content-Type"], reply.content)
        relay.replies["/metrics"] = ("text/plain", f"{series.CONFIG_EXPIRY} {config_expiry.timestamp()}\n".encode())

    tenant = cast.tenant()
    cast.report(metrics_url=f"http://{relay.address}/metrics")
    note_heartbeat()
    Heartbeat(Heartbeat.Job.ALERTS, now).save()
    export(now + timedelta(days=1))
    prometheus = ShippedPrometheus(State(tmp_path), binaries, [])
    prometheus.portal = relay.address
    with running(prometheus):
        wait_for(lambda: len(prometheus.ask("query", query="up == 1")["result"]) == 2, "the portal and its gateway")
        wait_for(lambda: prometheus.firing() == {}, "every rule to be silent")

        watch_tenants()  # It fails, for want of a Prometheus URL.
        Heartbeat(Heartbeat.Job.WORKER, now - timedelta(minutes=6)).save()
        Plan.objects.update_or_create(salt=tenant.salt, defaults={"run_at": now, "deadline": now - timedelta(days=1)})
        Rotation.objects.create(salt=tenant.salt, kind="routine", due_at=now - timedelta(days=1))
        cast.report("unwell", degraded=["Redis does not answer."])
        cast.report("away")
        Replica.objects.filter(name="away").update(last_seen=now - timedelta(hours=1))
        Divergence.objects.create(number=1, digest="lost", replica=Replica.objects.get(name="away"))
        export(now + timedelta(minutes=30))
        wait_for(lambda: set(prometheus.firing()) == ALL_RULES - {"SalternPortalDown"}, "the faults to fire")
        assert prometheus.firing()["SalternReplicaStalled"] == "Gateway replicas that have stopped reporting: 1."

        del relay.replies["/api/v1/monitoring/metrics/"]
        wait_for(lambda: "SalternPortalDown" in prometheus.firing(), "the portal to be missed")
