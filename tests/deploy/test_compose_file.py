"""What can be read off docker-compose.yml and the Dockerfile without running them."""

import re
from urllib.parse import urlsplit

import pytest
from click.testing import CliRunner

from portal import transport
from portal.cli import main
from tests.deploy.compose import names_seen_by, read_config
from tests.e2e.stack import ROOT

pytestmark = pytest.mark.slow  # It installs Docker Compose.

SET_UP = {"secrets", "setup"}


@pytest.fixture(scope="module")
def config(tmp_path_factory):
    return read_config(tmp_path_factory.mktemp("project"), SALTERN_HOST="saltern.test")


@pytest.fixture(scope="module")
def services(config):
    return config["services"]


def callers_of(services, name):
    return {caller for caller in services if names_seen_by(services, caller).get(name, caller) != caller}


def test_it_asks_for_the_public_name(tmp_path):
    with pytest.raises(ValueError, match="Put SALTERN_HOST"):
        read_config(tmp_path)


def test_only_the_edge_is_published_and_it_reaches_only_the_portal_and_the_gateways(config, services):
    assert [name for name, spec in services.items() if "ports" in spec] == ["edge"]
    assert set(names_seen_by(services, "edge")) == {"edge", "web", "gateway-1", "gateway-2"}
    assert {name for name, network in config["networks"].items() if not network.get("internal")} == {"public", "vllm"}


def test_stores_and_metrics_are_reached_only_by_those_who_use_them(services):
    portal, gateways = {"web", "worker", "slow-worker"}, {"gateway-1", "gateway-2"}

    assert callers_of(services, "postgres") == portal | {"setup"}
    assert callers_of(services, "broker") == portal | {"setup", "beat"}
    assert callers_of(services, "limits") == gateways | portal - {"web"}
    assert callers_of(services, "vault") == portal | gateways | {"setup", "unsealer"}
    assert callers_of(services, "prometheus-private") == portal | gateways
    for name in gateways:
        assert services[name]["environment"]["SALTERN_GATEWAY_INTERNAL"] == f"{name}-private:9401"
        assert callers_of(services, f"{name}-private") == portal | gateways - {name} | {"prometheus"}


def test_each_service_mounts_its_own_secrets_alone_and_cannot_change_them(services):
    for name in services.keys() - SET_UP:
        mounts = [mount for mount in services[name]["volumes"] if mount["target"].startswith("/secrets")]
        own = re.sub(r"^slow-|-\d$", "", name)
        assert {mount["source"] for mount in mounts} - {"authority-secrets"} == {f"{own}-secrets"}
        assert all(mount["read_only"] for mount in mounts), name


def test_every_service_is_confined_and_every_lasting_one_has_a_health_check(services):
    for name, spec in services.items():
        assert (spec["cap_drop"], spec["read_only"]) == (["ALL"], True), name
        assert "build" in spec or spec["user"].partition(":")[0] not in {"0", "root"}, name
        assert ("healthcheck" in spec) == (spec["restart"] != "no") == (name not in SET_UP), name


def test_the_image_runs_unprivileged_and_owns_every_folder_that_a_volume_is_made_on(services):
    dockerfile = (ROOT / "Dockerfile").read_text()
    prepared = {f"/secrets/{name}" for name in re.search(r"for folder in (.*);", dockerfile)[1].split()}

    assert re.findall(r"^USER (.*)", dockerfile, re.MULTILINE) == ["10001:10001"]
    assert {mount["target"] for mount in services["secrets"]["volumes"]} == prepared


def test_no_secret_is_written_in_the_file(services):
    names = {name for spec in services.values() for name in spec.get("environment", {})}

    assert [name for name in names if re.search(r"(PASSWORD|TOKEN|KEY|_ID|(BASE|BROKER|LIMITS)_URL)$", name)] == []


def test_under_their_real_names_all_addresses_are_safe_and_on_a_network_of_the_caller(services, tmp_path, monkeypatch):
    arguments = [str(tmp_path) if word == "/secrets" else word for word in services["secrets"]["command"]]
    assert CliRunner().invoke(main, arguments).exit_code == 0

    for name in ("web", "worker", "slow-worker", "gateway-1", "gateway-2"):
        given, folder = services[name]["environment"], tmp_path / services[name]["working_dir"].split("/")[-1]
        urls = {key: value for key, value in given.items() if re.search(r"(PORTAL|VAULT|PROMETHEUS)_URL$", key)}
        urls |= {key: (folder / value).read_text() for key, value in given.items() if key.endswith("_URL_FILE")}
        monkeypatch.setenv("SALTERN_PLAINTEXT_HOSTS", given["SALTERN_PLAINTEXT_HOSTS"])
        assert len(urls) >= 3
        assert transport.weaknesses(urls) == []
        assert {urlsplit(url).hostname for url in urls.values()} <= {"saltern.test", *names_seen_by(services, name)}
