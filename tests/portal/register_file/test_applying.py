from datetime import timedelta
from decimal import Decimal

import jsonschema
import pytest
from django.utils import timezone

from audit.errors import Conflict
from audit.models import ChangeRecord
from portal.register_file import applying, planning
from rotation.actions.schedules import set_schedule
from rotation.models import Schedule
from rotation.queries.schedules import schedule_at
from tenants.actions import lifecycle, signing
from tenants.actions.people import add_automation
from tenants.actions.policy import create_group
from tenants.actions.requests import change_tenant
from tenants.actions.retirement import deprecate_model
from tenants.actions.servers import change_model
from tenants.models import RequestBatch, ServedModel, Signature, Tenant
from tenants.queries import approvals
from tenants.queries.register import terms_of

COMMIT = "https://git.example.org/platform/register/commit/4f2a9c1"
WHY = {"reason": "As agreed"}
PRICE = {"model": "chat", "prompt_price": "0.15", "completion_price": "0.6"}


def entry(slug="alpha", **terms):
    """The tenant that `cast.tenant(slug)` makes."""
    usual = {"name": slug.title(), "owner": "owner@saltern.test", "sensitivity": "internal", "models": ["chat"]}
    return {"slug": slug, **usual, **terms}


class Pipeline:
    def __init__(self, cast, account):
        assert cast.server
        self.api = cast.api(account)

    def send(self, *tenants, query="", **body):
        return self.api.post(f"/api/v1/register/apply/{query}", {"tenants": tenants, **body})

    def plan(self, *tenants, **body):
        records = ChangeRecord.objects.count()
        reply = self.send(*tenants, query="?dry_run=1", **body)
        assert (reply.status_code, ChangeRecord.objects.count()) == (200, records), reply.text
        return reply.json()

    def apply(self, *tenants, **body):
        """Every use also checks that the plan foretold it, and that nothing is left to do."""
        plan, reply = self.plan(*tenants, **body), self.send(*tenants, **body)
        assert (reply.status_code, reply.json().get("changes")) == (200, plan["changes"]), reply.text
        for change in plan["changes"]:
            if change["kind"] == "tenant":
                request = approvals.open_request(Tenant.objects.get(slug=change["name"]))
                unsigned = [line for line in approvals.lines(request) if not line.signature] if request else []
                assert len(change["waits_for"]) == len(unsigned)
        assert not self.plan(*tenants, **body)["has_changes"]
        return reply.json()

    def errors(self, *tenants, **body):
        records = ChangeRecord.objects.count()
        plan, reply = self.send(*tenants, query="?dry_run=1", **body), self.send(*tenants, **body)
        assert (plan.status_code, reply.status_code, ChangeRecord.objects.count()) == (400, 400, records), reply.text
        assert plan.json()["errors"] == reply.json()["errors"]
        return {".".join(map(str, error["path"])): error["message"] for error in reply.json()["errors"]}


@pytest.fixture
def ci(cast):
    return Pipeline(cast, add_automation(actor=cast.security, name="ci", roles=["operator", "security"], **WHY))


@pytest.fixture
def operator(cast):
    return Pipeline(cast, cast.operator)


def state(slug="alpha"):
    """The terms in force, and those that wait."""
    tenant = Tenant.objects.get(slug=slug)
    request = approvals.open_request(tenant)
    return terms_of(tenant), request and request.terms


@pytest.mark.slow
def test_forty_tenants_are_approved_with_one_apply_and_one_signature_by_each_signer(cast, operator):
    report = operator.send(*[entry(f"team-{n}", rpm=60) for n in range(40)], source_url=COMMIT).json()
    batch = RequestBatch.objects.get()
    assert (report["created"], batch.requests.count(), batch.source_url) == (40, 40, COMMIT)
    assert report["batch_url"].endswith(batch.get_absolute_url())
    assert COMMIT in cast.browser(cast.owner).get(batch.get_absolute_url()).text
    assert not Signature.objects.exists()

    requests = [
        {"tenant": request.tenant.slug, "revision": request.tenant.revision} for request in batch.requests.all()
    ]
    for signer in cast.owner, cast.security:
        assert cast.api(signer).post("/api/v1/approvals/sign/", {"requests": requests, **WHY}).status_code == 200
    assert Tenant.objects.filter(status="provisioning").count() == 40


def test_what_narrows_applies_at_once_and_what_widens_waits(cast, operator):
    cast.tenant(rpm=600, tpm=9000)
    (change,) = operator.apply(entry(rpm=700, tpm=5000))["changes"]
    assert change["at_once"] == {"before": {"tpm": 9000}, "after": {"tpm": 5000}}
    assert change["waiting"] == {"before": {"rpm": 600}, "after": {"rpm": 700}}
    assert change["waits_for"] == ["owner@saltern.test", "a security owner"]
    assert [(terms.rpm, terms.tpm) for terms in state()] == [(600, 5000), (700, 5000)]


@pytest.mark.slow
@pytest.mark.parametrize(
    "widened",
    [
        {"rpm": 700},
        {"rpm": None},
        {"weight": 5},
        {"models": ["chat", "large"]},
        {"models": ["chat@other"]},
        {"models": ["large"], "keep_models": True},
        {"models": ["chat"], "isolation": "dedicated"},
        {"owner": "member@saltern.test"},
        {"group": "commons"},
    ],
    ids=str,
)
def test_a_reverted_file_withdraws_its_request(cast, operator, widened):
    create_group(actor=cast.security, name="commons")
    cast.tenant("partner", group="commons")
    tenant = cast.tenant(rpm=600)
    cast.add_server("other", models=["chat"])
    cast.add_server("box", "dedicated", models=["chat"])
    before, _ = state()
    operator.apply(entry(**{"rpm": 600} | widened))
    signing.confirm_isolation(tenant, actor=cast.security, **WHY)

    (change,) = operator.apply(entry(rpm=600))["changes"]
    assert change["withdrawn"]
    assert (change["notes"], change["drift"], state()) == (["Its open request is withdrawn."], [], (before, None))
    with pytest.raises(Conflict, match="Nothing is waiting"):
        signing.approve(tenant, actor=cast.owner, **WHY)


@pytest.mark.slow
def test_a_move_off_a_deprecated_model_can_be_reverted(cast, operator):
    cast.tenant()
    ends = timezone.localdate() + timedelta(days=30)
    deprecate_model(ServedModel.objects.get(name="chat"), actor=cast.operator, retires_on=ends, **WHY)
    operator.apply(entry(models=["large"], keep_models=True))
    operator.apply(entry())
    assert (state()[0].models, state()[1]) == (("chat@pool",), None)


@pytest.mark.slow
def test_reverting_one_of_two_changes_leaves_the_other_waiting(cast, operator):
    cast.tenant(rpm=600, tpm=10)
    operator.apply(entry(rpm=700, tpm=20))
    (change,) = operator.apply(entry(rpm=600, tpm=20))["changes"]
    assert (change["withdrawn"], state()[1].rpm, state()[1].tpm) == ({"rpm": 700}, 600, 20)


def test_applying_again_keeps_signatures_and_says_who_is_left(cast, operator):
    operator.apply(entry())
    signing.approve(Tenant.objects.get(), actor=cast.owner, **WHY)
    report = operator.apply(entry())
    assert (report["has_changes"], report["changes"][0]["waits_for"]) == (False, ["a security owner"])


def test_a_review_joins_the_batch(cast, operator):
    cast.tenant()
    assert operator.apply(entry(sensitivity="confidential"))["batch_url"]
    assert RequestBatch.objects.get().requests.get().kind == "review"


def test_whoever_applied_a_file_cannot_confirm_it(cast):
    cast.security.granted_roles = ["operator", "security"]
    cast.security.save()
    Pipeline(cast, cast.security).apply(entry())
    assert cast.api(cast.security).post("/api/v1/tenants/alpha/confirm-isolation/", WHY).status_code == 403


@pytest.mark.slow
def test_every_change_names_the_commit(cast, ci):
    cast.tenant(rpm=600, tpm=10), cast.tenant("old")
    last = ChangeRecord.objects.first().number
    tenants = entry(rpm=700, tpm=5), entry("pilot", reason="For the pilot.", schedule={"every_days": 7})
    ci.apply(*tenants, prices=[PRICE], offboard=["old"], source_url=COMMIT, reason="Second quarter.")
    reasons = dict(ChangeRecord.objects.filter(number__gt=last).values_list("action", "reason"))
    assert reasons["tenant.requested"] == f"For the pilot. Applied from {COMMIT}"
    actions = ["tenant.changed", "request.opened", "schedule.set", "model.changed", "tenant.offboarded"]
    assert {reasons[action] for action in actions} == {f"Second quarter. Applied from {COMMIT}"}


@pytest.mark.slow
def test_what_the_file_lacks_is_reported_and_left_alone(cast, ci):
    cast.tenant(), cast.tenant("bravo"), cast.request("charlie")
    set_schedule(schedule_at("tenant", "alpha"), actor=cast.security, every_days=7, **WHY)
    report = ci.apply(entry())
    assert [tuple(one.values()) for one in report["missing"]] == [
        ("tenant", "bravo", "live"),
        ("tenant", "charlie", "pending"),
        ("schedule", "alpha", "in force"),
    ]
    assert not report["has_changes"]

    assert ci.apply(entry(schedule="default"), offboard=["bravo", "charlie"])["missing"] == []
    assert list(Tenant.objects.values_list("status", flat=True)) == ["live", "offboarded", "rejected"]
    assert not Schedule.objects.exists()


def test_a_file_brings_back_neither_a_suspended_nor_an_ended_tenant(cast, operator):
    lifecycle.suspend_tenant(cast.tenant(), actor=cast.security, **WHY)
    lifecycle.offboard_tenant(cast.tenant("bravo"), actor=cast.security, **WHY)
    report = operator.apply(entry(), entry("bravo"))
    assert not report["has_changes"]
    assert "suspended" in report["changes"][0]["notes"][0]
    assert "offboarded" in report["changes"][1]["drift"][0]
    assert "nor its slug used again" in operator.errors(entry("bravo", name="Another"))["tenants.0.name"]


@pytest.mark.slow
def test_drift_names_the_changes_in_the_portal_that_the_file_would_undo(cast, ci):
    tenant, listed = cast.tenant(rpm=600, budget=50), {"rpm": 600, "budget": 50, "schedule": {"every_days": 7}}
    ci.apply(entry(**listed), prices=[PRICE])
    for values in {"rpm": 500}, {"rpm": 400}, {"budget": 90}:
        change_tenant(tenant, actor=cast.owner, **values, **WHY)
    set_schedule(schedule_at("tenant", "alpha"), actor=cast.security, every_days=9, **WHY)
    change_model(ServedModel.objects.get(name="chat"), actor=cast.operator, prompt_price=Decimal(1), **WHY)

    report = ci.apply(entry(**listed, funder="Only the file changed this"), prices=[PRICE])
    assert [text.split(" to ")[1].split(",")[0] for change in report["changes"] for text in change["drift"]] == [
        "budget: request.opened by owner@saltern.test",
        "rpm: tenant.changed by owner@saltern.test",
        "every_days: schedule.set by security@saltern.test",
        "prompt_price: model.changed by operator@saltern.test",
    ]


def test_asking_again_for_what_was_rejected_is_drift(cast, operator):
    tenant = cast.tenant(rpm=600)
    operator.apply(entry(rpm=700))
    signing.reject(tenant, actor=cast.security, **WHY)
    assert "request.rejected by security@" in operator.plan(entry(rpm=700))["changes"][0]["drift"][0]


@pytest.mark.slow
def test_applying_an_export_changes_nothing(cast, operator):
    create_group(actor=cast.security, name="commons")
    full = {"members": ["member@saltern.test"], "data_classes": ["a, b", "none"], "funder": "007", "weight": 3}
    full |= {
        "budget": Decimal("1250.50"),
        "isolation_reason": "Two\nlines",
        "name": "Two  spaces",
        "never_share": ["x"],
    }
    cast.tenant("no", group="commons", **full)
    cast.request("010", models=[], budget=0)
    change_tenant(cast.tenant("waits", rpm=5), actor=cast.owner, rpm=6, models=["large"], keep_models=True, **WHY)
    signing.approve(Tenant.objects.get(slug="waits"), actor=cast.owner, **WHY)
    lifecycle.offboard_tenant(cast.tenant("ended"), actor=cast.security, **WHY)
    window = {"window_days": ["sun", "sat"], "window_start": "22:00", "window_end": "04:00", "time_zone": "Asia/Tokyo"}
    set_schedule(schedule_at("tenant", "waits"), actor=cast.security, every_days=140, **window, **WHY)
    # The schedule could not be set at this sensitivity, but it is there.
    change_tenant(Tenant.objects.get(slug="waits"), actor=cast.owner, sensitivity="confidential", **WHY)
    change_model(ServedModel.objects.get(name="chat"), actor=cast.operator, cached_price=Decimal("0.000125"), **WHY)

    document = cast.api(cast.auditor).get("/api/v1/register/export/").json()
    assert [tenant["slug"] for tenant in document["tenants"]] == ["010", "no", "waits"]
    jsonschema.validate(document, operator.api.get("/api/v1/register/schema/").json())
    records = ChangeRecord.objects.count()
    report = operator.apply(*document["tenants"], prices=document["prices"])
    assert (report["has_changes"], report["missing"], ChangeRecord.objects.count()) == (False, [], records)


@pytest.mark.parametrize(
    "fault", [{"rmp": 5}, {"rpm": 0}, {"sensitivity": "secret"}, {"schedule": {"days": 1}}], ids=str
)
def test_the_schema_refuses_what_the_portal_does(ci, client, fault):
    assert ci.errors(entry(**fault))
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({"tenants": [entry(**fault)]}, client.get("/api/v1/register/schema/").json())


def test_values_are_read_as_people_type_them(ci):
    typed = {"owner": "Owner@Saltern.test", "sensitivity": "Internal", "models": "Chat, large", "members": None}
    schedule = {"cron": "0  3 * * SUN", "window_days": "Sun, Sat", "window_start": "2:00", "window_end": "04:00"}
    ci.apply(entry(**typed, rpm="unlimited", tpm="120k", budget="1,250.50", concurrency="010", schedule=schedule))
    terms, _ = state()
    assert (terms.rpm, terms.tpm, terms.budget, terms.concurrency) == (None, 120_000, Decimal("1250.50"), 10)
    assert (terms.models, Schedule.objects.get().window_days) == (("chat@pool", "large@pool"), ["sat", "sun"])


def test_one_run_finds_the_errors_of_every_entry_and_changes_nothing(cast, ci):
    cast.tenant("rises")
    errors = ci.errors(
        entry("fine"),
        entry("b", tpm="10.000", budget="€5"),
        entry("c", rmp=5),
        entry("d", models=["nonesuch"]),
        entry("fine"),
        entry("Bad Slug"),
        "text",
        entry("e", schedule={"every_days": 7, "cron": "0 3 * * *"}),
        entry("rises", sensitivity="confidential", schedule={"every_days": 100}),
        entry("f", members=[["nested"]], name="\x00"),
        prices=[PRICE, PRICE, PRICE | {"model": "nonesuch"}, {"model": "large", "prompt_price": -1}],
        offboard=["fine", "nonesuch"],
    )
    assert errors.keys() == {
        *("tenants.1.tpm", "tenants.1.budget", "tenants.2.rmp", "tenants.3.models", "tenants.4.slug", "tenants.5.slug"),
        *("tenants.6", "tenants.7.schedule.every_days", "tenants.8.schedule.every_days"),
        *("tenants.9.members.0", "tenants.9.name", "prices.1.model", "prices.2.model"),
        *("prices.3.prompt_price", "prices.3.completion_price", "offboard.0", "offboard.1"),
    }


@pytest.mark.parametrize("url", ["javascript:alert(1)", "https://ci:secret@git.example.org/commit/1"])
def test_the_commit_is_a_plain_web_address(operator, url):
    assert list(operator.errors(entry(), source_url=url)) == ["source_url"]


@pytest.mark.parametrize(
    "body", ["null", "[]", "{}", '{"tenants": {}}', '{"tenants": [null, {"sensitivity": "\\ud800"}]}', '{"\\ud800": 1}']
)
def test_a_body_of_another_shape_is_refused(operator, body):
    reply = operator.api.post("/api/v1/register/apply/", body, content_type="application/json")
    assert (reply.status_code, bool(reply.json()["errors"])) == (400, True)


def test_only_a_security_owner_changes_a_schedule(operator):
    assert "security owner" in operator.errors(entry(schedule={"every_days": 7}))["tenants.0.schedule"]


def test_an_auditor_can_plan_and_an_owner_cannot(cast):
    assert Pipeline(cast, cast.auditor).plan(entry(schedule={"every_days": 7}))["created"] == 1
    assert Pipeline(cast, cast.owner).send(entry(), query="?dry_run=1").status_code == 403


@pytest.mark.parametrize("query", ["?dryrun=1", "?dry_run=", "?dry_run=1&dry_run=0"])
def test_a_mistyped_dry_run_applies_nothing(operator, query):
    assert (operator.send(entry(), query=query).status_code, Tenant.objects.count()) == (400, 0)


def test_a_plan_that_no_longer_holds_is_refused(cast, operator):
    digest = operator.plan(prices=[PRICE])["digest"]
    change_model(ServedModel.objects.get(name="chat"), actor=cast.operator, prompt_price=Decimal(1), **WHY)
    assert operator.send(prices=[PRICE], query=f"?previewed={digest}").status_code == 409
    assert (
        operator.send(prices=[PRICE], query=f"?previewed={operator.plan(prices=[PRICE])['digest']}").status_code == 200
    )


def test_a_failure_at_the_last_price_undoes_tenants_and_schedules(ci, monkeypatch):
    def fail(*arguments, **options):
        assert Schedule.objects.exists()
        raise Conflict("Failed")

    monkeypatch.setattr(applying, "change_model", fail)
    assert ci.send(entry(schedule={"every_days": 7}), prices=[PRICE]).status_code == 409
    assert (Tenant.objects.count(), Schedule.objects.count(), RequestBatch.objects.count()) == (0, 0, 0)


def test_limits_are_stated(operator, monkeypatch):
    assert operator.plan(entry(), **{"x-notes": "x" * 3_000_000})["created"] == 1
    assert operator.send(**{"x-notes": "x" * 11 * 2**20}).status_code == 413
    monkeypatch.setattr(planning, "MAX_APPROVED_CHANGES", 1)
    assert "one run can change 1" in operator.errors(prices=[PRICE, PRICE | {"model": "large"}])[""]
