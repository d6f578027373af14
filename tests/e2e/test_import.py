import uuid

from playwright.sync_api import expect


def choose(page, data):
    page.get_by_label("Spreadsheet").set_input_files({"name": "teams.csv", "mimeType": "text/csv", "buffer": data})
    page.get_by_role("button", name="Preview").click()


def test_an_operator_mends_a_file_imports_it_and_imports_its_export(stack, signed_in):
    slug = f"team-{uuid.uuid4().hex[:8]}"
    text = (
        f"Teams\nSlug;Name;Owner;Sensitivity;Models;TPM\n{slug};=<b>Café;owner@saltern.test;Internal;sim-chat;10.000\n"
    )
    page = signed_in("operator")
    page.goto("/tenants/")
    page.get_by_role("link", name="Import", exact=True).click()
    choose(page, text.encode("cp1252"))
    expect(page.get_by_role("row", name="3 F TPM")).to_contain_text("could mean 10000 or 10")
    choose(page, text.replace("10.000", "10k").encode("cp1252"))
    expect(page.get_by_role("row", name=slug)).to_contain_text("=<b>Café")
    page.get_by_role("button", name="Import").click()
    expect(page.get_by_role("status")).to_contain_text("1 created")
    assert stack.api("operator").get(f"tenants/{slug}/")["status"] == "pending"

    page.goto(f"/tenants/?q={slug}")
    with page.expect_download() as download:
        page.get_by_role("link", name="Export Excel").click()
    # An iterator is sent chunked, without a length.
    report = stack.api("operator").request("POST", "tenants/import/", data=iter([download.value.path().read_bytes()]))
    assert report.json()["detail"] == "Imported: 1 unchanged."


def test_a_client_that_sends_too_much_still_gets_the_reason(stack):
    response = stack.api("operator").request("POST", "tenants/import/", data=b"a" * (30 * 2**20))
    assert (response.status_code, "10 MB" in response.json()["detail"]) == (413, True)
