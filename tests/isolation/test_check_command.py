import json

import pytest
from click.testing import CliRunner

from portal.cli.check import command


def test_the_exit_status_tells_the_verdict_and_an_uploaded_failure_waits_on_the_overview(bench):
    simulator = bench.serve()
    bench.work()
    (tenant,) = bench.provision("alpha")
    bench.verify(tenant)
    key, gateway, closed = bench.key_of(tenant), bench.gateway.url, bench.rig.settings().listen.url
    operator = bench.cast.api(bench.cast.operator)

    def check(*flags, key=key):
        return CliRunner().invoke(command, flags, env={"SALTERN_CHECK_KEY": key})

    def urgent_after_uploading(printed):
        upload = {"host": "laptop", "results": json.loads(printed.stdout)["results"]}
        assert operator.post("/api/v1/checks/uploads/", upload).status_code == 201
        return [item["title"] for item in operator.get("/api/v1/overview/").json()["waiting"] if item["urgent"]]

    assert check("--gateway", f"{gateway}/v1", "--server", closed).exit_code == 0
    assert check("--gateway", closed, "--server", closed).stdout.count("INCONCLUSIVE") == 2
    assert check("--gateway", gateway, key="revoked").exit_code == 3
    assert check("--gateway", simulator.url).exit_code == 1
    assert not simulator.paused

    flags = ("--gateway", gateway, "--server", simulator.url, "--json")
    failed = check(*flags)
    assert (failed.exit_code, key in failed.output) == (1, False)
    assert urgent_after_uploading(failed) == [f"The check of direct access failed for {simulator.url}"]
    simulator.faults.missing_routes = {"/health", "/invocations", "/v1/chat/completions"}
    assert check(*flags).exit_code == 1, "vLLM's own 404 still shows that it was reached"


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        (["--gateway", "ftp://127.0.0.1"], "give a base URL"),
        (["--gateway", "http://127.0.0.1:1", "--upload"], "needs --portal"),
        (["--gateway", "http://127.0.0.1:1"], "Set SALTERN_CHECK_KEY"),
    ],
)
def test_a_mistake_is_named_before_anything_is_sent(flags, complaint):
    result = CliRunner().invoke(command, flags, env={"SALTERN_CHECK_KEY": ""})
    assert result.exit_code == 2
    assert complaint in result.output
