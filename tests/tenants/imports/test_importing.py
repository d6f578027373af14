import pytest
from django.core.files.uploadedfile import SimpleUploadedFile
from django.db import connection, transaction
from django.test.utils import CaptureQueriesContext

from audit.chain import verify_chain
from audit.errors import Conflict
from audit.models import ChangeRecord
from tenants.actions import lifecycle, signing
from tenants.actions.requests import change_tenant, request_tenant
from tenants.imports import applying, planning
from tenants.models import Membership, Person, SharingGroup, Tenant, TenantRequest
from tenants.queries.approvals import lines as signature_lines
from tenants.queries.approvals import open_request
from tenants.queries.register import terms_of
from tests.tenants.imports.samples import HEADINGS, lines, new, table_of, workbook

TWO = lines(HEADINGS, new("lab"), new("ops"))


def everything():
    """The register and its records, without batches, and the keys and times that differ from one run to the next."""

    def plain(instance):
        fields = [field for field in instance._meta.fields if field.get_internal_type() != "DateTimeField"]
        left_out = {"id", "number", "password", "subject_id", "text", "digest", "batch"}
        kept = [field.name for field in fields if field.name not in left_out]
        return {
            name: str(value) if (value := getattr(instance, name)) and hasattr(value, "pk") else value for name in kept
        }

    return [
        [(plain(tenant), terms_of(tenant)) for tenant in Tenant.objects.all()],
        [(plain(asked), list(map(str, asked.authors.all()))) for asked in TenantRequest.objects.order_by("pk")],
        [(plain(person), person.has_usable_password()) for person in Person.objects.all()],
        sorted(map(str, Membership.objects.all())),
        [plain(change) for change in ChangeRecord.objects.exclude(action="batch.filed")],
    ]


def test_an_import_leaves_exactly_what_requesting_and_editing_by_hand_leave(cast):
    assert cast.server
    SharingGroup.objects.create(name="labs")
    first = {"owner": "head@saltern.test", "members": ["new@saltern.test"], "budget": 5, "group": "labs", "rpm": 9}
    second = {"owner": "owner@saltern.test", "members": [], "models": ["large"], "cache_scope": "key", "rpm": None}
    with transaction.atomic():
        by = {"actor": cast.operator, "reason": "Why"}
        tenant = request_tenant(slug="lab", name="Lab", sensitivity="public", models=["chat"], **first, **by)
        change_tenant(tenant, **second, **by)
        by_hand = everything()
        transaction.set_rollback(True)

    for rows in [
        (f"{HEADINGS},members,budget,group,rpm", "lab,Lab,head@saltern.test,public,chat,new@saltern.test,5,labs,9"),
        ("slug,owner,members,models,cache scope,rpm", "lab,owner@saltern.test,,large,key,"),
    ]:
        assert not applying.import_table(table_of(lines(*rows)), **by).problems
    assert everything() == by_hand
    assert verify_chain().ok


def test_import_that_only_narrows_a_pending_tenant_keeps_its_requester_and_reason(cast, importer):
    tenant = cast.request(rpm=10)
    TenantRequest.objects.update(requested_by="first@saltern.test", reason="The first reason")
    assert importer.run(lines("slug,rpm", "alpha,5"))["changed"] == 1
    request = open_request(tenant)
    assert (request.terms.rpm, request.requested_by, request.reason) == (5, "first@saltern.test", "The first reason")


@pytest.mark.parametrize(("rpm", "is_author"), [(5, False), (50, True)])
def test_importer_becomes_an_author_only_by_widening(cast, rpm, is_author):
    tenant = cast.request(rpm=10)
    other = Person.objects.create(email="second@saltern.test", granted_roles=["operator", "security"])
    applying.import_table(table_of(lines("slug,rpm", f"alpha,{rpm}")), actor=other)
    assert set(open_request(tenant).authors.all()) == ({cast.operator, other} if is_author else {cast.operator})


def test_new_person_named_by_an_approved_and_a_new_tenant_is_entered_once(cast, importer):
    cast.tenant()
    report = importer.run(lines(f"{HEADINGS},members", *(new(slug, "new@saltern.test") for slug in ("alpha", "lab"))))
    assert (report["changed"], report["created"]) == (1, 1)
    assert Membership.objects.filter(person__email="new@saltern.test").count() == 2
    assert ChangeRecord.objects.filter(action="person.added", subject="new@saltern.test").count() == 1


def test_edit_and_a_change_to_the_group_being_joined_each_raise_the_revision(cast, importer):
    SharingGroup.objects.create(name="labs")
    cast.tenant("alpha", group="labs")
    joiner = cast.request("bravo", group="labs")
    importer.run(lines("slug,cache scope,rpm", "alpha,tenant,", "bravo,group,5"))
    assert Tenant.objects.get(slug="bravo").revision == joiner.revision + 2


def test_imported_tenants_are_pending_until_they_are_signed(cast, importer):
    assert importer.run(TWO)["created"] == 2
    assert list(Tenant.objects.values_list("slug", "status")) == [("lab", "pending"), ("ops", "pending")]
    assert not cast.config().tenants
    assert cast.sign(Tenant.objects.get(slug="lab")).status == "provisioning"


def test_a_preview_writes_nothing_and_takes_no_lock(importer):
    with CaptureQueriesContext(connection) as queries:
        assert importer.send(TWO, "dry_run=1").json()["created"] == 2
    assert not Tenant.objects.exists()
    assert not [query for query in queries if "advisory" in query["sql"]]


@pytest.mark.parametrize("query", ["dry_run=ture", "dry_run=", "dry_run", "dryrun=1", "dry_run=1&dry_run=0"])
def test_a_mistyped_dry_run_never_imports(importer, query):
    assert importer.send(TWO, query).status_code == 400
    assert not Tenant.objects.exists()


def test_the_body_is_the_file_whatever_its_type_says(importer):
    book = workbook(*(row.split(",") for row in TWO.decode().splitlines()))
    for kind in "application/x-www-form-urlencoded", "application/json", "multipart/form-data; boundary=x", "text/csv":
        assert [importer.send(data, "dry_run=1", kind).json()["created"] for data in (TWO, book)] == [2, 2]


def test_a_multipart_body_is_read_unless_it_holds_options(importer):
    def send(**fields):
        body = {"file": SimpleUploadedFile("tenants.csv", TWO), **fields}
        return importer.client.post("/api/v1/tenants/import/", body, format="multipart")

    assert (send(dry_run="1").status_code, Tenant.objects.count()) == (400, 0)
    assert send().json()["created"] == 2


def test_a_body_over_the_limit_is_a_413(importer):
    response = importer.send(b"a" * (11 * 2**20))
    assert (response.status_code, "10 MB" in response.json()["detail"]) == (413, True)


def test_every_error_is_placed_and_nothing_is_imported(importer):
    records = ChangeRecord.objects.count()
    errors = importer.errors(
        lines(
            "Our teams",
            f"{HEADINGS},rpm",
            new("good", "1"),
            "",
            "bad slug,Bad,nobody,internal,missing,10.000",
            new("good", ""),
            "secret,,owner@saltern.test,internal,chat,",
            "ward,Ward,owner@saltern.test,regulated,chat,",
            new("new", ""),
        )
    )
    assert list(errors) == [(5, "A"), (5, "C"), (5, "E"), (5, "F"), (6, "A"), (7, "B"), (8, None), (9, "A")]
    assert "also in row 3" in errors[6, "A"]
    assert "dedicated server" in errors[8, None]
    assert (Tenant.objects.count(), ChangeRecord.objects.count()) == (0, records)


def test_a_missing_column_is_one_error_and_not_one_for_each_row(importer):
    (message,) = importer.errors(lines("slug,name,sensitivity", "a,A,public", "b,B,public")).values()
    assert "needs a column “owner”" in message


def test_narrowing_applies_widening_waits_and_absent_columns_stay(cast, importer):
    tenant = cast.tenant(rpm=100, tpm=100, funder="Grant")
    data = lines("slug,rpm,tpm,models,sensitivity", "ALPHA,50,,Chat; LARGE,")
    (row,) = importer.run(data)["rows"]
    assert row["at_once"] == {"before": {"rpm": 100}, "after": {"rpm": 50}}
    assert row["waiting"]["after"] == {"tpm": None, "models": ["chat@pool", "large@pool"]}
    tenant.refresh_from_db()
    assert (tenant.rpm, tenant.tpm, tenant.funder, open_request(tenant).terms.tpm) == (50, 100, "Grant", None)
    assert cast.config().tenants[0].limits.rpm == 50


def test_a_second_import_writes_nothing_and_voids_no_signature(cast, importer):
    tenant = cast.tenant(rpm=100)
    data = lines(f"{HEADINGS},rpm,budget", new("alpha", "200", "5"), new("lab", "1k", "2.5"))
    assert [row["outcome"] for row in importer.run(data)["rows"]] == ["changed", "created"]
    signing.approve(tenant, actor=cast.owner, reason="Fine")
    records = ChangeRecord.objects.count()
    assert importer.run(data)["unchanged"] == 2
    assert ChangeRecord.objects.count() == records
    assert signature_lines(open_request(tenant))[0].signature


def test_editing_a_pending_tenant_voids_its_signatures(cast, importer):
    tenant = cast.request()
    signing.approve(tenant, actor=cast.owner, reason="Fine")
    assert "voids" in importer.run(lines("slug,rpm", "alpha,5"))["rows"][0]["notes"][0]
    tenant.refresh_from_db()
    assert not signature_lines(open_request(tenant))[0].signature


def test_an_ended_tenant_cannot_be_changed(cast, importer):
    lifecycle.offboard_tenant(cast.tenant(), actor=cast.operator, reason="Done")
    assert "offboarded" in importer.errors(lines("slug,rpm", "alpha,5"))[2, "B"]


def test_the_preview_sees_a_conflict_that_an_earlier_row_makes(cast, importer):
    SharingGroup.objects.create(name="labs")
    cast.tenant("alpha", group="labs")
    cast.tenant("bravo")
    errors = importer.errors(lines("slug,group,never share", "alpha,labs,bravo", "bravo,labs,"))
    assert "must never share" in errors[3, "B"]


def test_too_many_changes_to_approved_tenants_are_refused_in_the_preview_too(cast, importer, monkeypatch):
    monkeypatch.setattr(planning, "MAX_APPROVED_CHANGES", 1)
    cast.tenant("alpha")
    cast.tenant("bravo")
    assert "changes 2 approved tenants" in importer.errors(lines("slug,rpm", "alpha,1", "bravo,1"))[None, None]


def test_an_import_that_differs_from_its_preview_is_refused(cast, importer):
    digest = importer.send(TWO, "dry_run=1").json()["digest"]
    cast.request("lab", name="Someone else's")
    assert (importer.send(TWO, f"previewed={digest}").status_code, Tenant.objects.count()) == (409, 1)
    assert importer.send(TWO, f"previewed={importer.send(TWO, 'dry_run=1').json()['digest']}").status_code == 200


def test_a_tenant_that_is_approved_while_the_file_is_checked_is_not_edited_as_a_pending_one(cast, monkeypatch):
    tenant = cast.request(rpm=10)

    def overtaken(table, *, actor):
        plan = planning.plan_import(table, actor=actor)
        if open_request(tenant):
            cast.sign(tenant)
        return plan

    monkeypatch.setattr(applying, "plan_import", overtaken)
    applying.import_table(table_of(lines("slug,rpm", "alpha,99")), actor=cast.operator)
    tenant.refresh_from_db()
    assert (tenant.status, tenant.rpm, open_request(tenant).terms.rpm) == ("provisioning", 10, 99)


def test_a_failure_while_writing_undoes_the_rows_before_it(cast, monkeypatch):
    tenant = cast.tenant(rpm=10)

    def fail(*arguments, **options):
        change_tenant(*arguments, **options)
        assert list(Tenant.objects.values_list("rpm", flat=True)) == [5, 5]
        raise Conflict("Failed")

    monkeypatch.setattr(applying, "change_tenant", fail)
    with pytest.raises(Conflict):
        applying.import_table(
            table_of(lines(f"{HEADINGS},rpm", new("alpha", "5"), new("lab", "5"))), actor=cast.operator
        )
    assert list(Tenant.objects.values_list("slug", "rpm")) == [(tenant.slug, 10)]


def test_queries_do_not_grow_with_the_number_of_new_tenants(cast):
    def queries(prefix, count):
        rows = [new(f"{prefix}{number}", f"{prefix}{number}@saltern.test") for number in range(count)]
        with CaptureQueriesContext(connection) as made:
            plan = applying.import_table(table_of(lines(f"{HEADINGS},members", *rows)), actor=cast.operator)
        assert plan.counts["created"] == count
        return len(made)

    assert cast.server
    assert queries("a", 3) == queries("b", 60)
    assert verify_chain().ok


def by_name(*names):
    return lines("name,owner,sensitivity", *(f"{name},owner@saltern.test,internal" for name in names))


def test_without_a_column_of_slugs_they_are_made_from_the_names(importer):
    data = by_name("Génomique & Co.", "Große_Modelle", "Łódź Økonomi")
    assert [row["slug"] for row in importer.run(data)["rows"]] == ["genomique-co", "grosse-modelle", "lodz-okonomi"]
    assert importer.run(data)["unchanged"] == 3
    assert "“slug” or “name”" in importer.errors(lines("owner,rpm", "owner@saltern.test,5"))[1, None]


def test_a_slug_made_from_a_name_takes_no_other_tenants_place(cast, importer):
    cast.request("ops", name="Operations")
    errors = importer.errors(by_name("The lab", "The Lab!", "Ops", "operations", "New", "研究室 5", ""))
    expected = ["in row 2", "belongs to “Operations”", "exists as “ops”", "reserved", "no Latin letter", "is empty"]
    assert list(errors) == [(row, "A") for row in range(3, 9)]
    assert all(words in message for words, message in zip(expected, errors.values(), strict=True))
