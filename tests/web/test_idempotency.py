import json
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from pathlib import Path

import pytest
from django.db import connection
from django.urls import reverse

from audit.actions import audited_transaction
from audit.errors import Unavailable
from audit.models import ChangeRecord
from audit.tasks import forget_idempotency_keys
from rotation.actions import emergencies
from rotation.models import Emergency
from tenants.actions.keys import issue_key
from tenants.actions.lifecycle import resume_tenant
from tenants.imports import applying
from tenants.models import Key, Tenant
from tenants.operations.keys import IssueKey
from tenants.operations.tenants import RequestTenant, SuspendTenant
from web import idempotency
from web.models import Submission

SUSPEND = "/api/v1/tenants/alpha/suspend/"
KEYS = "/api/v1/tenants/alpha/keys/"
REASON = {"reason": "For a while"}
TERMS = {"slug": "bravo", "name": "Bravo", "owner": "owner@saltern.test", "sensitivity": "public", "models": []}
SECRET = re.compile(r'<pre id="secret">(.*?)</pre>')


@pytest.fixture
def alpha(cast):
    return cast.tenant()


def post(client, path, body, key="one"):
    return client.post(path, body, headers={"Idempotency-Key": key})


def filled(browser, url, **fields):
    """What a browser sends from the form that it has just loaded."""
    key = re.search(r'name="idempotency_key" value="(\w+)"', browser.get(url).text)[1]
    return {"idempotency_key": key, **fields}


def stored():
    return json.dumps(list(Submission.objects.values()), default=str)


def test_repeat_gets_the_first_reply_and_changes_nothing(cast, alpha):
    api = cast.api(cast.operator)
    first = post(api, SUSPEND, REASON)
    resume_tenant(alpha, actor=cast.operator, reason="Over")
    records = ChangeRecord.objects.count()
    again = post(api, SUSPEND, REASON)
    assert (again.status_code, again.content) == (200, first.content)
    assert (first.get("Idempotent-Replayed"), again["Idempotent-Replayed"]) == (None, "true")
    assert (ChangeRecord.objects.count(), Tenant.objects.get().status) == (records, "live")


@pytest.mark.parametrize(("path", "body"), [(SUSPEND, {"reason": "Other"}), ("/api/v1/tenants/alpha/resume/", REASON)])
def test_key_used_for_another_request_is_refused(cast, alpha, path, body):
    api = cast.api(cast.operator)
    post(api, SUSPEND, REASON)
    assert post(api, path, body).status_code == 422
    assert Tenant.objects.get().status == "suspended"


def test_keys_belong_to_the_caller_whichever_token_they_use(cast, alpha):
    post(cast.api(cast.operator), SUSPEND, REASON)
    assert post(cast.api(cast.operator), SUSPEND, REASON)["Idempotent-Replayed"]
    assert post(cast.api(cast.outsider), SUSPEND, REASON).status_code == 404


def test_refusal_leaves_the_key_free(cast, alpha):
    api = cast.api(cast.owner)
    assert post(api, KEYS, {"name": "ci", "models": ["nonesuch"]}).status_code == 400
    assert post(api, KEYS, {"name": "ci"}).status_code == 201


@pytest.mark.parametrize("key", ["", "x" * 256, "ключ"])
def test_malformed_key_is_refused_by_name(cast, alpha, key):
    reply = post(cast.api(cast.operator), SUSPEND, REASON, key)
    assert (reply.status_code, list(reply.json())) == (400, ["Idempotency-Key"])


def test_secret_is_shown_once_and_not_stored(cast, alpha):
    api = cast.api(cast.owner)
    first, again = post(api, KEYS, {"name": "ci"}).json(), post(api, KEYS, {"name": "ci"})
    assert (again.status_code, again.json()["id"]) == (409, first["id"])
    assert first["secret"] not in again.text + stored()
    assert Key.objects.count() == 1


def test_keys_are_forgotten_after_a_day(cast, alpha):
    api = cast.api(cast.owner)
    post(api, KEYS, {"name": "ci"})
    post(api, KEYS, {"name": "ci"}, key="two")
    Submission.objects.update(created_at=Submission.objects.first().created_at - timedelta(hours=25))
    forget_idempotency_keys()
    assert post(api, KEYS, {"name": "ci"}).status_code == 201
    assert Submission.objects.count() == 1


def test_crash_after_the_commit_does_not_let_a_repeat_act(cast, alpha, monkeypatch):
    api = cast.api(cast.owner)
    monkeypatch.setattr(idempotency, "REPLY_TIMEOUT_SECONDS", 0)
    with monkeypatch.context() as patch:
        patch.setattr(IssueKey, "shown", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            post(api, KEYS, {"name": "ci"})
    again = post(api, KEYS, {"name": "ci"})
    assert (again.status_code, Key.objects.count()) == (409, 1)
    assert "already carried out" in again.json()["detail"]


def test_emergency_that_fails_after_its_first_commit_is_not_declared_again(cast, alpha, monkeypatch):
    def held_up(*args, **kwargs):
        raise Unavailable("Other changes held this one up.")

    api, body = cast.api(cast.security), {"confirmation": "everyone", **REASON}
    monkeypatch.setattr(idempotency, "REPLY_TIMEOUT_SECONDS", 0)
    monkeypatch.setattr(emergencies, "finish", held_up)
    assert [post(api, "/api/v1/emergencies/", body).status_code for _ in range(2)] == [503, 409]
    assert Emergency.objects.count() == 1


def test_commit_that_is_not_the_callers_change_does_not_take_the_key(cast, alpha, monkeypatch):
    """Reconciling a restore first withdraws what came back, in a transaction of its own."""

    def housekeeping_then_crash(self, **values):
        audited_transaction(lambda: None)()
        raise ZeroDivisionError

    api = cast.api(cast.operator)
    with monkeypatch.context() as patch:
        patch.setattr(SuspendTenant, "perform", housekeeping_then_crash)
        with pytest.raises(ZeroDivisionError):
            post(api, SUSPEND, REASON)
    assert post(api, SUSPEND, REASON).json()["status"] == "suspended"


def test_import_that_found_the_register_changing_leaves_the_key_free(cast, monkeypatch):
    api, content = cast.api(cast.operator), "slug,name,owner,sensitivity\nbravo,Bravo,owner@saltern.test,public\n"

    def send():
        return api.post("/api/v1/tenants/import/", content, content_type="text/csv", headers={"Idempotency-Key": "k"})

    with monkeypatch.context() as patch:
        patch.setattr(applying, "_state_fingerprint", lambda table: object())
        assert send().status_code == 409
    assert send().json()["created"] == 1


def test_repeated_import_gets_the_first_report(cast):
    api = cast.api(cast.operator)

    def send(name):
        content = f"slug,name,owner,sensitivity\nbravo,{name},owner@saltern.test,public\n"
        return api.post("/api/v1/tenants/import/", content, content_type="text/csv", headers={"Idempotency-Key": "k"})

    assert [send("Bravo").json()["created"], send("Bravo").json()["created"]] == [1, 1]
    assert send("Other").status_code == 422


@pytest.mark.django_db(transaction=True)
@pytest.mark.parametrize(
    ("operation", "path", "body", "action"),
    [
        (SuspendTenant, SUSPEND, REASON, "tenant.suspended"),
        (RequestTenant, "/api/v1/tenants/", TERMS, "tenant.requested"),
    ],
)
@pytest.mark.slow
def test_simultaneous_repeats_act_once(cast, alpha, monkeypatch, operation, path, body, action):
    clients, before = [cast.api(cast.operator) for _ in range(3)], ChangeRecord.objects.filter(action=action).count()
    together, perform = threading.Barrier(3), operation.perform

    def perform_together(self, **values):
        together.wait(60)
        return perform(self, **values)

    def send(client):
        try:
            return post(client, path, body)
        finally:
            connection.close()

    monkeypatch.setattr(operation, "perform", perform_together)
    monkeypatch.setattr(idempotency, "REPLY_TIMEOUT_SECONDS", 60)
    with ThreadPoolExecutor(3) as pool:
        replies = list(pool.map(send, clients))
    assert len({(reply.status_code, reply.content) for reply in replies}) == 1
    assert sum("Idempotent-Replayed" in reply for reply in replies) == 2
    assert ChangeRecord.objects.filter(action=action).count() == before + 1


def test_form_sent_twice_acts_once_and_says_so(cast, alpha):
    browser, url = cast.browser(cast.operator), reverse("tenants:suspend", args=["alpha"])
    form = filled(browser, url, **REASON)
    first = browser.post(url, form)
    resume_tenant(alpha, actor=cast.operator, reason="Over")
    again = browser.post(url, form, follow=True)
    assert again.redirect_chain == [(first["Location"], 302)]
    assert "sent twice" in again.text
    assert Tenant.objects.get().status == "live"


def test_every_form_that_changes_something_has_the_key():
    """The access tests repeat each route with it. A button on another page, such as “Check now”, needs it too."""
    templates = Path(__file__).parents[2] / "templates"
    without = {
        path.relative_to(templates).as_posix()
        for path in templates.rglob("*.html")
        for form in re.findall(r'<form[^>]*method="post".*?</form>', path.read_text(), re.DOTALL)
        if "{% idempotency_key %}" not in form
    }
    harmless = {"audit/chain.html", "imports/upload.html", "portal/_sidebar.html"}
    assert without == harmless | {"imports/preview.html", "signin/recover.html"}  # Each of these works once anyway.


def test_form_that_was_edited_or_loaded_again_is_a_new_request(cast, alpha):
    browser, url = cast.browser(cast.owner), reverse("tenants:issue-key", args=["alpha"])
    form = filled(browser, url, name="ci")
    for sent in (form, form | {"name": "indexer"}, filled(browser, url, name="ci")):
        assert SECRET.search(browser.post(url, sent).text)


def test_whoever_lost_a_replacement_to_a_repeat_is_led_to_a_working_key(cast, alpha):
    old, _ = issue_key(alpha, actor=cast.owner, name="ci")
    browser, url = cast.browser(cast.owner), reverse("tenants:replace-key", args=[old.pk])
    form = filled(browser, url, grace=0, **REASON)
    lost, again = SECRET.search(browser.post(url, form).text)[1], browser.post(url, form).text
    assert lost not in again + stored()
    assert Key.objects.count() == 2

    url = re.search(r'href="([^"]+)">Replace the new key', again)[1]
    assert Key.presented(SECRET.search(browser.post(url, filled(browser, url, grace=0, **REASON)).text)[1])
    assert Key.presented(lost) is None


@pytest.mark.django_db(transaction=True)
def test_double_click_on_replace_shows_the_secret(cast, alpha, page_as):
    old, _ = issue_key(alpha, actor=cast.owner, name="ci")
    page = page_as(cast.owner)
    page.goto(reverse("tenants:replace-key", args=[old.pk]))
    page.fill("[name=reason]", "It leaked")
    # The reply is held back, as on a slow link, until the second click has come.
    held = []
    page.route("**/replace/", lambda route: held.append(route))
    page.evaluate("""async () => {
        const button = document.querySelector("main form button");
        button.click();
        await new Promise((resolve) => setTimeout(resolve, 100));
        button.click();
    }""")
    page.wait_for_timeout(200)
    while not held:
        page.wait_for_timeout(50)
    assert len(held) == 1
    held[0].continue_()
    assert Key.presented(page.inner_text("#secret"))
