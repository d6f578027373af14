import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from gateway.direct import direct_session, fetch
from gateway.environment import SettingError
from isolation.suite import scraping
from portal.settings.usage import _headers
from tests.polling import wait_for


class Store(BaseHTTPRequestHandler):
    """Like Mimir: it wants to be told the organisation, answers queries, and has no targets."""

    def do_GET(self):
        self.send_error(404)

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if self.headers["X-Scope-OrgID"] != "ml|platform":
            return self.send_error(401)
        form = {"data": body, "headers": {"Content-Type": self.headers["Content-Type"]}}
        with direct_session() as session:
            reply = fetch(session, "POST", self.server.prometheus + self.path, timeout=60, max_bytes=10**6, **form)
        self.send_response(reply.status)
        self.end_headers()
        return self.wfile.write(reply.body)

    def log_message(self, *args):
        pass


@pytest.mark.slow
def test_scraping_is_judged_on_a_store_without_targets(simulated_vllm, start_prometheus, settings, monkeypatch):
    def outcome(url=simulated_vllm.url):
        return scraping.scraping(url, has_metrics=True).outcome

    monkeypatch.setattr(scraping, "SETTLING_SECONDS", 0)
    with ThreadingHTTPServer(("127.0.0.1", 0), Store) as store:
        store.prometheus = start_prometheus({"vllm": [simulated_vllm.url]}).url
        threading.Thread(target=store.serve_forever, args=[0.01], daemon=True).start()
        settings.PROMETHEUS_URL = f"http://127.0.0.1:{store.server_port}"
        assert outcome() == "inconclusive"
        settings.PROMETHEUS_HEADERS = _headers("X-Team: a b, X-Scope-OrgID=ml|platform\n")
        wait_for(lambda: outcome() == "passed", "a scrape")
        assert outcome("http://127.0.0.1:1") == "not_applicable"
        simulated_vllm.faults.missing_routes = {"/metrics"}
        wait_for(lambda: outcome() == "failed", "a scrape to fail")
        store.shutdown()


@pytest.mark.parametrize("text", ["secret", "X-Key=", "X Key=secret", "X-Key=sécret", "X-Key=secret\rHost: other"])
def test_malformed_headers_are_refused_without_being_repeated(text):
    with pytest.raises(SettingError, match="SALTERN_PROMETHEUS_HEADERS") as refused:
        _headers(text)
    assert "cret" not in str(refused.value)
