import csv
import io

import openpyxl
import pytest
from django.db import transaction
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from audit.models import ChangeRecord
from tenants.actions import lifecycle, signing
from tenants.actions.requests import change_tenant
from tenants.imports.stored import stored
from tenants.models import Membership, SharingGroup, Tenant
from tenants.queries.register import terms_of
from tests.tenants.imports.samples import Importer, workbook

pytestmark = pytest.mark.slow

FORMULAS = ["=1+1", "+44 lab", "-lab", "@lab", "'lab", "'=lab"]


def rows_of(data):
    return list(csv.DictReader(io.StringIO(data.decode("utf-8-sig"))))


@pytest.fixture
def register(cast):
    SharingGroup.objects.create(name="labs")
    members = [cast.member.email, cast.auditor.email]
    full = cast.tenant("full", group="labs", members=members, data_classes=["a, b", "none"], budget="12.50", tpm=10**6)
    Membership.objects.create(tenant=full, person=cast.outsider, from_provider=True)
    waiting = cast.tenant("waiting", rpm=10, never_share=["hidden"])
    change_tenant(waiting, actor=cast.operator, reason="More", rpm=20, models=["chat", "large"])
    lifecycle.offboard_tenant(cast.tenant("gone"), actor=cast.operator, reason="Done")
    signing.reject(cast.request("refused"), actor=cast.security, reason="No")
    for number, name in enumerate(FORMULAS):
        cast.request(f"formula-{number}", name=name, owner=cast.outsider.email, funder="007")


@pytest.mark.usefixtures("register")
def test_an_export_of_every_kind_of_tenant_imports_as_unchanged(importer):
    records, as_csv = ChangeRecord.objects.count(), importer.export()
    saved_by_excel = workbook(*csv.reader(io.StringIO(as_csv.decode("utf-8-sig"))))
    for data in as_csv, importer.export("format=xlsx"), saved_by_excel:
        report = importer.run(data)
        assert (report["errors"], report["ignored_columns"], report["unchanged"]) == ([], [], 10)
    assert ChangeRecord.objects.count() == records
    assert rows_of(as_csv)[-1]["waiting_for_approval"] == "models, rpm"
    assert [tenant.terms for tenant in stored(Tenant.objects.all())] == list(map(terms_of, Tenant.objects.all()))


@pytest.mark.parametrize("kind", ["csv", "xlsx"])
def test_an_export_fills_an_empty_register_without_reviving_ended_tenants(cast, importer, request, kind):
    with transaction.atomic():
        request.getfixturevalue("register")
        data = importer.export(f"format={kind}")
        exported = {tenant.slug: terms_of(tenant) for tenant in Tenant.objects.all() if not tenant.has_ended}
        transaction.set_rollback(True)
    SharingGroup.objects.create(name="labs")
    assert importer.run(data)["skipped"] == 2
    assert {tenant.slug: terms_of(tenant) for tenant in Tenant.objects.all()} == exported


@pytest.mark.usefixtures("register")
def test_a_name_like_a_formula_stays_text(importer):
    assert [row["name"] for row in rows_of(importer.export("q=formula"))] == [f"'{name}" for name in FORMULAS]
    sheet = openpyxl.load_workbook(io.BytesIO(importer.export("q=formula&format=xlsx"))).active
    assert [(cell.value, cell.data_type) for cell in sheet["B"][1:]] == [(name, "s") for name in FORMULAS]


@pytest.mark.usefixtures("register")
def test_an_owner_exports_their_own_tenants_as_filtered_and_without_hidden_fields(cast):
    query = "status=live&sort=-name"
    page = b"".join(cast.browser(cast.owner).get(f"/tenants/export/?{query}").streaming_content)
    assert page == Importer(cast.api(cast.owner)).export(query)
    assert [row["slug"] for row in rows_of(page)] == ["waiting", "full"]
    assert b"hidden" not in page
    assert b"never_share" not in page


def test_an_unknown_filter_value_or_format_exports_nothing(cast, importer):
    for query in "status=alive", "format=pdf":
        assert importer.client.get(f"/api/v1/tenants/export/?{query}").status_code == 400
        assert cast.browser(cast.operator).get(f"/tenants/export/?{query}").status_code == 302


TEXT = st.text(st.characters(codec="utf-8", min_codepoint=1) | st.sampled_from("=+-@'\",;|\n\r\t _#"), max_size=12)
FILLED = TEXT.map(str.strip).filter(bool)


@settings(max_examples=20, suppress_health_check=list(HealthCheck))
@given(FILLED, TEXT, st.lists(FILLED, max_size=3), st.none() | st.decimals(0, 10**9, places=2))
@example("#N/A", "a\x01_x0041_\rb", ["-", '"', "\u200b"], None)
@example("\u200b", "a,b,c,d,e,f,g,h,i,j,k,l,m,n,o,p,q,r,s,t,u,v\nw", [], None)
def test_whatever_the_register_can_hold_survives_the_round_trip(cast, importer, name, reason, classes, budget):
    with transaction.atomic():
        cast.request(name=name, isolation_reason=reason, data_classes=classes, budget=budget)
        for kind in "csv", "xlsx":
            report = importer.send(importer.export(f"format={kind}"), "dry_run=1").json()
            assert (report["errors"], report["unchanged"]) == ([], 1), report
        transaction.set_rollback(True)
