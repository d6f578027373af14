"""The wheel, and one stack that is started from it and then crashed."""

import os
import re
import shutil
import signal
import subprocess
import zipfile

import pytest

from gateway.direct import direct_session
from tests.e2e.stack import Stack, survivors

PROMPT = "A prompt long enough to fill several blocks of the cache. " * 60


def contents(wheel):
    with zipfile.ZipFile(wheel) as archive:
        return {entry.filename: entry.CRC for entry in archive.infolist()}


@pytest.fixture(scope="module")
def stack(installed, tmp_path_factory):
    folder = tmp_path_factory.mktemp("installed")
    # Settings meant for another deployment must not reach this one.
    env = {"PYTHONPATH": "", "SALTERN_DATABASE_URL_FILE": "/nonexistent"}
    stack = Stack(folder, "--no-examples", "--gateways", "2", env=env, saltern=[installed], cwd=folder)
    try:
        yield stack.start()
    finally:
        stack.discard()


@pytest.fixture(scope="module")
def first_listing(stack):
    curl = re.search(r"curl .*", stack.output).group()
    return subprocess.run(curl, shell=True, capture_output=True, check=True).stdout


@pytest.fixture(scope="module")
def tenant(stack, first_listing):
    return stack.onboard()


def test_the_printed_curl_line_lists_the_empty_register(first_listing):
    assert b'"results":[]' in first_listing


def test_the_wheel_does_the_main_job_outside_the_checkout(stack, tenant, new_page):
    assert [tenant.cached_tokens(PROMPT) > 0 for _ in range(2)] == [False, True]

    page, answers = new_page(base_url=stack.portal), {}
    page.on("response", lambda response: answers.update({response.url: response.status}))
    stack.sign_in(page, "operator").goto(f"/tenants/{tenant.slug}/")
    assert tenant.slug in page.inner_text("h1")
    assert {answers[url] for url in answers if "/static/" in url} == {200}
    assert direct_session().get(f"{stack.portal}/static/web/saltern.css").ok

    assert "The gateway can read salts" in stack.run("doctor", "--role", "gateway")


def test_data_outlives_the_death_of_every_process_and_then_of_the_supervisor(stack, tenant, wait_for):
    salt, first = stack.salt_of(tenant.slug), stack.ready

    stack.restart(*stack.pids)

    assert stack.salt_of(tenant.slug) == salt
    wait_for(lambda: tenant.cached_tokens(PROMPT), "a warm cache")
    assert stack.onboard().cached_tokens(PROMPT) == 0

    orphans = stack.family()
    stack.stop(signal.SIGKILL)
    assert survivors(orphans)
    stack.flags = ["--no-examples"]
    stack.start()

    assert survivors(orphans) == []
    assert stack.ready["tokens"] == first["tokens"]
    assert stack.gateways == first["gateways"][:1]
    assert [folder.name for folder in (stack.state / "gateways").iterdir()] == ["local-1"]
    assert stack.salt_of(tenant.slug) == salt
    assert tenant.chat().ok

    family = stack.family()
    assert stack.stop(signal.SIGINT) == 0
    assert survivors(family) == []
    assert not (stack.state / "ready.json").exists()


def test_the_wheel_holds_every_file_of_the_packages_and_the_templates(source, wheel):
    files = {str(path.relative_to(source)) for path in source.glob("*/**/*") if path.is_file()}

    assert {name.replace("portal/templates/", "templates/") for name in contents(wheel)} >= files


def test_a_git_url_gives_the_same_wheel(source, wheel, build_wheel, tmp_path):
    repository = shutil.copytree(source, tmp_path / "saltern")
    author = ["-c", "user.name=test", "-c", "user.email=test@saltern.test"]
    environment = {"PATH": os.environ["PATH"], "HOME": str(tmp_path)}
    for command in (["init"], ["add", "."], [*author, "commit", "--message=All"]):
        subprocess.run(["git", *command], cwd=repository, env=environment, check=True, capture_output=True)

    assert contents(build_wheel(f"git+{repository.as_uri()}")) == contents(wheel)
