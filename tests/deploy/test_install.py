import os
import shutil
import subprocess
import zipfile

from gateway.direct import direct_session
from tests.e2e.stack import Stack

PROMPT = "A prompt long enough to fill several blocks of the cache. " * 60


def contents(wheel):
    with zipfile.ZipFile(wheel) as archive:
        return {entry.filename: entry.CRC for entry in archive.infolist()}


def test_the_wheel_does_the_main_job_outside_the_checkout(installed, tmp_path, new_page):
    stack = Stack(tmp_path, "--no-examples", env={"PYTHONPATH": ""}, saltern=[installed], cwd=tmp_path)
    try:
        first, second = stack.start().onboard(), stack.onboard()
        assert [first.cached_tokens(PROMPT), second.cached_tokens(PROMPT)] == [0, 0]
        assert first.cached_tokens(PROMPT) > 0

        page, answers = new_page(base_url=stack.portal), {}
        page.on("response", lambda response: answers.update({response.url: response.status}))
        stack.sign_in(page, "operator").goto(f"/tenants/{first.slug}/")
        assert first.slug in page.inner_text("h1")
        assert {answers[url] for url in answers if "/static/" in url} == {200}
        assert direct_session().get(f"{stack.portal}/static/web/saltern.css").ok

        assert "The gateway can read salts" in stack.run("doctor", "--role", "gateway")
    finally:
        stack.discard()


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
