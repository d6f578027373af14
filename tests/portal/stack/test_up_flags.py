"""Flags that `saltern up` refuses before it creates anything."""

import pytest
from click.testing import CliRunner

from portal.cli.up import command
from tenants.models.servers import MAX_HIDDEN_ENGINES


@pytest.mark.parametrize(
    ("flags", "named"),
    [
        (["--port", "70000"], "--port"),
        (["--gateways", "0"], "--gateways"),
        (["--upstream", "127.0.0.1:8000"], "such as http://"),
        (["--upstream", "http://127.0.0.1:port"], "such as http://"),
        (["--upstream", "http://["], "such as http://"),
        (["--upstream", "http://me:hunter2@127.0.0.1:8000"], "--upstream-key"),
        (["--upstream-key", "hunter2"], "needs --upstream"),
        (["--upstream-engines", "1"], "needs --upstream"),
        (["--upstream", "http://127.0.0.1:8000", "--upstream-engines", str(MAX_HIDDEN_ENGINES + 1)], "1<=x<=64"),
    ],
)
def test_a_bad_flag_is_named_and_nothing_is_created(tmp_path, flags, named):
    result = CliRunner().invoke(command, ["--state", str(tmp_path / "state"), *flags])

    assert result.exit_code == 2
    assert named in result.output
    assert "hunter2" not in result.output
    assert not (tmp_path / "state").exists()
