import subprocess
import zipfile

from playwright.sync_api import expect

from tests.e2e.stack import ROOT, SALTERN


def test_a_security_owner_signs_a_statement_and_hands_over_a_pack_that_verifies(stack, signed_in, tmp_path):
    tenant, page = stack.onboard(), signed_in("security")
    page.goto("/statements/")
    page.get_by_role("link", name="Sign Licence scope confirmed").click()
    page.get_by_label("What you rely on").fill("Read with the legal team")
    page.get_by_role("button", name="Sign", exact=True).click()
    expect(page.get_by_text("Stated by security@saltern.test")).to_be_visible()

    page.locator("summary", has_text="Records").click()
    page.get_by_role("link", name="Evidence", exact=True).click()
    page.get_by_role("link", name="New pack").click()
    page.get_by_role("button", name="Build the pack").click()
    for link, name in (("Download", "pack.zip"), ("Public key", "key.pem")):
        with page.expect_download() as download:
            page.get_by_role("link", name=link).click()
        download.value.save_as(tmp_path / name)
    verify = [*SALTERN, "verify", tmp_path / "pack.zip", "--key", tmp_path / "key.pem"]
    assert subprocess.run(verify, cwd=ROOT, capture_output=True).returncode == 0

    with zipfile.ZipFile(tmp_path / "pack.zip") as archive:
        everything = b"".join(archive.read(name) for name in archive.namelist())
        page.goto(f"file://{archive.extract('report.html', tmp_path)}")
    assert tenant.key_id.encode() in everything
    assert [secret for secret in (tenant.key, stack.salt_of(tenant.slug)) if secret.encode() in everything] == []
    expect(page.get_by_role("heading", name="Checked only against the simulator")).to_be_visible()
    expect(page.get_by_role("cell", name="Read with the legal team").first).to_be_visible()
