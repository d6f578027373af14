import pytest
from django.contrib.sessions.backends.db import SessionStore
from django.contrib.sessions.models import Session
from django.core.files.uploadedfile import SimpleUploadedFile

from tenants.models import Person, RequestBatch, Tenant
from tests.tenants.imports.samples import HEADINGS, lines, new

FILE = lines(f"{HEADINGS},budget,API key", new("lab", "2.50", "sk-kept-in-the-sheet"))


def preview(browser):
    return browser.post("/tenants/import/", {"file": SimpleUploadedFile("teams.csv", FILE)}).context["form"].initial


def confirm(browser, fields):
    return browser.post("/tenants/import/confirm/", fields)


def test_a_preview_is_confirmed_once_and_only_by_who_made_it(cast):
    assert cast.server
    browser = cast.browser(cast.operator)
    other = cast.browser(Person.objects.create(email="second@saltern.test", granted_roles=["operator"]))
    fields = preview(browser)
    assert (confirm(other, fields).url, Tenant.objects.count()) == ("/tenants/import/", 0)
    first, second = confirm(browser, fields).url, confirm(browser, fields).url
    assert (first, second) == (RequestBatch.objects.get().get_absolute_url(), "/tenants/import/")
    assert [turn.request.tenant.slug for turn in browser.get(first).context["turns"]] == ["lab"]
    tenant = Tenant.objects.get()
    assert (str(tenant.budget), tenant.requests.get().reason) == ("2.50", "Imported from teams.csv.")


def test_an_import_that_needs_no_signature_ends_on_the_tenant_list(cast):
    cast.tenant("lab", budget=10)
    browser, file = cast.browser(cast.operator), SimpleUploadedFile("teams.csv", lines("slug,budget", "lab,5"))
    assert confirm(browser, browser.post("/tenants/import/", {"file": file}).context["form"].initial).url == "/tenants/"
    assert Tenant.objects.get().budget == 5


def test_a_column_that_is_not_imported_is_not_kept_either(cast):
    assert cast.server
    kept = Session.objects.get(pk=preview(cast.browser(cast.operator))["kept"])
    table = SessionStore().decode(kept.session_data)["table"]
    assert ("owner@saltern.test" in table, "sk-kept" in table) == (True, False)


def test_a_preview_that_the_register_has_overtaken_is_shown_again(cast):
    assert cast.server
    browser = cast.browser(cast.operator)
    fields = preview(browser)
    tenant = cast.request("lab", name="Earlier")
    again = confirm(browser, fields)
    tenant.refresh_from_db()
    assert (again.status_code, tenant.name, again.context["plan"].counts["changed"]) == (409, "Earlier", 1)
    confirm(browser, again.context["form"].initial)
    assert Tenant.objects.get().name == "Lab"


@pytest.mark.parametrize("keep", [True, False])
def test_a_swapped_model_is_kept_or_the_preview_says_whose_requests_stop(cast, keep):
    cast.tenant("lab")
    browser, file = cast.browser(cast.operator), SimpleUploadedFile("teams.csv", lines("slug,models", "lab,large"))
    assert browser.get("/tenants/import/").context["form"]["keep_models"].value() is True
    page = browser.post("/tenants/import/", {"file": file, **({"keep_models": "on"} if keep else {})})
    confirm(browser, page.context["form"].initial)
    assert ("It takes a model from lab." in page.text) != keep
    assert cast.config().tenants[0].models == ({"chat": "pool"} if keep else {})


def test_the_api_keeps_a_swapped_model_on_request(cast):
    cast.tenant("lab")
    url, file = "/api/v1/tenants/import/?keep_models=1", lines("slug,models", "lab,large")
    assert cast.api(cast.operator).post(url, file, content_type="text/csv").json()["changed"] == 1
    assert cast.config().tenants[0].models == {"chat": "pool"}
