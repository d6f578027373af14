import re

import pytest
from django.contrib.sessions.backends.db import SessionStore
from django.contrib.sessions.models import Session
from django.core.files.uploadedfile import SimpleUploadedFile

from tenants.models import Person, Tenant
from tests.tenants.imports.samples import HEADINGS, lines, new, table_of

ROW = "lab,Lab,owner@saltern.test,internal,chat,600,sk-kept-in-the-sheet"
FOREIGN = lines("Kürzel,Bezeichnung,Leitung,Stufe,Modelle,Drossel,Zugang", ROW)
FIELDS = dict(zip("ABCDEFG", ["slug", "name", "owner", "sensitivity", "models", "rpm", ""], strict=True))


def upload(browser, content, name="teams.csv"):
    return browser.post("/tenants/import/", {"file": SimpleUploadedFile(name, content)})


def form_of(page, **columns):
    """What the browser would send back, with these columns changed."""
    mapping = page.context["mapping"]
    chosen = {column.letter: column.field for column in mapping["columns"]} | columns
    fields = {f"column-{letter}": field for letter, field in chosen.items()}
    return {**page.context["form"].initial, "sealed": mapping["sealed"], **fields}


@pytest.fixture
def operator(cast):
    assert cast.server
    return cast.browser(cast.operator)


def test_a_teams_own_headings_give_limits_models_and_the_address_as_owner():
    headings = "Slug,Team,Owner,Email,LLMs,Rate limit (req/min),Rate limit (tokens/min),Spend cap ($/month)"
    table = table_of(lines(headings, "lab,Lab,The head,owner@saltern.test,chat,600,9k,250"))
    assert list(table.fields_by_letter.values()) == ["slug", "name", "owner", "models", "rpm", "tpm", "budget"]
    assert (table.rows[0].values["owner"], table.ignored_columns) == ("owner@saltern.test", ["Owner"])


def test_headings_that_are_all_unknown_are_mapped_without_choosing_the_file_again(operator):
    unmapped = upload(operator, FOREIGN)
    assert unmapped.status_code == 400
    mapped = operator.post("/tenants/import/", form_of(unmapped, **FIELDS))
    kept = str([SessionStore().decode(row.session_data) for row in Session.objects.all()])
    assert not any("sk-kept" in text for text in (unmapped.text, mapped.text, kept))
    assert form_of(mapped)["sealed"].partition(".")[2] not in kept

    operator.post("/tenants/import/confirm/", form_of(mapped))

    tenant = Tenant.objects.get()
    assert (tenant.rpm, tenant.allowlist.get().name, tenant.owner.email) == (600, "chat", "owner@saltern.test")
    assert operator.post("/tenants/import/", form_of(mapped)).url == "/tenants/import/"


def test_import_after_changing_a_column_previews_again_and_imports_nothing(operator):
    first = upload(operator, lines(f"{HEADINGS},Throttle", new("lab", "600")))
    last = first.context["mapping"]["columns"][-1]
    assert (last.heading, last.field, last.samples) == ("Throttle", "", ["600"])

    second = operator.post("/tenants/import/confirm/", form_of(first, **{last.letter: "rpm"}))
    assert "You changed the columns" in second.text
    operator.post("/tenants/import/confirm/", form_of(first))
    assert not Tenant.objects.exists()

    operator.post("/tenants/import/confirm/", form_of(second))
    assert Tenant.objects.get().rpm == 600


def test_a_field_chosen_twice_is_refused_and_both_choices_stay(operator):
    page = operator.post("/tenants/import/", form_of(upload(operator, FOREIGN), **FIELDS | {"G": "rpm"}))
    assert "both mean rpm" in page.text
    assert len(re.findall('value="rpm" selected', page.text)) == 2


def test_only_who_uploaded_a_file_can_read_it_again(cast, operator):
    fields = form_of(upload(operator, FOREIGN))
    other = cast.browser(Person.objects.create(email="second@saltern.test", granted_roles=["operator"]))
    assert other.post("/tenants/import/", fields).url == "/tenants/import/"
    for sealed in ("", "\0", fields["sealed"][:-5], fields["sealed"][:33] + "é"):
        assert operator.post("/tenants/import/", fields | {"sealed": sealed}).url == "/tenants/import/"


def test_the_api_maps_by_heading_or_letter_and_a_choice_displaces_a_guess(importer):
    data = lines(f"{HEADINGS},rpm,Throttle,rmp", new("lab", "1", "600", "2"))
    report = importer.send(data, "columns=throttle:rpm,rmp:").json()
    assert (report["ignored_columns"], Tenant.objects.get().rpm) == (["rpm", "rmp"], 600)
    by_letter = ",".join(f"{letter}:{field}" for letter, field in FIELDS.items())
    assert importer.send(FOREIGN, f"dry_run=1&columns={by_letter}").json()["columns"] | {"G": ""} == FIELDS

    refused = {"Z:rpm": "No column", "F:speed": "no field", "F": "must name", "F:rpm,Drossel:tpm": "two fields"}
    for columns, said in refused.items():
        assert said in importer.send(FOREIGN, f"columns={columns}").json()["detail"]


def test_a_list_without_headings_is_not_mapped_by_losing_its_first_tenant(operator):
    assert "No row of headings" in upload(operator, lines(ROW)).text


@pytest.mark.parametrize(
    ("currency", "heading", "cell", "refused"),
    [
        ("EUR", "Budget", "€5", False),
        ("EUR", "Budget", "$5", True),
        ("EUR", "Budget (USD)", "5", True),
        ("CAD", "Budget ($)", "$5", False),
        ("SEK", "Budget (SEK/month)", "5 SEK", False),
    ],
)
def test_a_budget_in_another_currency_than_the_installations_is_refused(settings, currency, heading, cell, refused):
    settings.CURRENCY = currency
    (row,) = table_of(lines(f"slug,{heading}", f"lab,{cell}")).rows
    assert (row.values["budget"], "Convert it" in row.faults.get("budget", "")) == (5, refused)
