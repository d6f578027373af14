import pytest
from hypothesis import given
from hypothesis import strategies as st

from evidence.actions.statements import sign_statement
from evidence.pack.discretion import WITHHELD, Mask
from isolation.models import CheckRun, Result
from rotation.models import Rotation
from tenants.actions import lifecycle, policy
from tenants.actions.keys import issue_key
from tenants.models import Person
from tests.evidence.packs import build, passed


@pytest.mark.slow
def test_a_one_tenant_pack_names_no_other_tenant_however_it_got_into_the_records(cast, worker):
    Person.objects.bulk_create(Person(email=f"{name}@saltern.test") for name in ("zanzibar.lead", "yukon.lead"))
    box = cast.add_server("zanzibar-box", "dedicated", ["zanzibar-model"])
    theirs = {"owner": "zanzibar.lead@saltern.test", "isolation": "dedicated", "models": ["zanzibar-model"]}
    other = cast.tenant("zanzibar", name="Spice Trials", **theirs)
    policy.create_group(actor=cast.security, name="with-yukon", purpose="Shared prompts")
    sharing = {"cache_scope": "group", "group": "with-yukon"}
    partner = cast.tenant("yukon", owner="yukon.lead@saltern.test", **sharing)
    alpha = cast.tenant(never_share=["zanzibar"], isolation_reason="Apart from SPICE  trials", **sharing)
    cast.tenant("xanadu", owner=cast.outsider.email, **sharing)
    lifecycle.suspend_tenant(alpha, actor=cast.security, reason="Zanzibar's key, says zanzibar.lead@saltern.test")
    sign_statement(actor=cast.security, kind="logs", server=cast.server, note="As for the clove study")
    sign_statement(actor=cast.security, kind="logs", server=box, note="Shipped")
    rotation = Rotation.objects.create(
        salt=alpha.salt, asked_for=partner, reason="A clove leak", discreet_reason="Asked"
    )
    rotation.tenants.add(alpha, partner)
    passed(box, other)
    run = passed(cast.server, alpha, partner)
    leaky = {"summary": "It hit on zanzibar-box.", "evidence": {"other": "clove"}, "outcome": "failed"}
    Result.objects.create(run=run, kind="tenant_separation", server=cast.server, tenant=alpha, **leaky)
    for theirs in (CheckRun.objects.create(trigger="onboarding"), CheckRun.objects.create(tenant=partner)):
        Result.objects.create(run=theirs, kind="denied_routes", server=cast.server, outcome="passed")

    foreign = ["zanzibar", "spice", "yukon", "xanadu", "outsider", "clove", "never_share", "127.0.0.1"]
    whole = build(cast.auditor).text.lower()
    assert [name for name in foreign if name not in whole] == []
    for reader in (cast.auditor, cast.owner):
        pack = build(reader, alpha)
        assert [name for name in foreign if name in pack.text.lower()] == []
        assert pack.rows("isolation_decisions")[0]["reason"] == f"Apart from {WITHHELD}"
        assert {row["tenant"] for row in pack.rows("changes")} == {"alpha"}
        assert {row["run_id"] for row in pack.rows("check_results")} == {str(run.pk)}
        assert {row["model"] for row in pack.rows("routes")} == {"chat"}
        assert len(pack.rows("rotations")) == len(pack.rows("statements")) == 1


@pytest.mark.slow
def test_an_owner_cannot_learn_which_guesses_are_tenants(cast, worker):
    cast.request("zanzibar", owner=cast.outsider.email)
    alpha = cast.tenant()
    issue_key(alpha, actor=cast.owner, name="zanzibar nonesuch")
    assert build(cast.owner, alpha).rows("access_keys")[0]["name"] == "zanzibar nonesuch"
    assert build(cast.auditor, alpha).rows("access_keys")[0]["name"] == f"{WITHHELD} nonesuch"


@pytest.mark.parametrize(
    ("text", "masked"),
    [
        ("lab-north and lab", "lab-north and #"),
        ("LAB_NORTH_2, labs", "#, labs"),
        ("Große Studie!", "#!"),
    ],
)
def test_the_longest_name_decides_what_is_masked(text, masked):
    mask = Mask(foreign=["lab", "lab-north-2", "GROSSE studie", "…"], own=["lab-north"])
    assert mask(text) == masked.replace("#", WITHHELD)


TEXT = st.text("abzßİ7東\u0301 _-@.\n")


@given(TEXT, TEXT, st.sampled_from(["zanzibar", "ZANZIBAR", "Spice-trials", "spice\n trials"]))
def test_a_foreign_name_is_masked_among_any_text_and_the_rest_is_kept(before, after, name):
    mask = Mask(foreign=["zanzibar", "Spice Trials"], own=["alpha"])
    assert mask(f"{before} {name} {after}") == f"{mask(before)} {WITHHELD} {mask(after)}"
