import pytest
from django.core.exceptions import PermissionDenied
from django.utils import timezone

from audit.errors import Conflict
from notices.models import Notice
from rotation import actions, attention, reconciler
from rotation.actions import emergencies
from rotation.models import Emergency
from rotation.queries.rotations import progress_of
from rotation.timetable import DAY
from tenants.actions.keys import issue_key, revoke_key
from tenants.actions.lifecycle import offboard_tenant
from tenants.models import Person
from tests.cast import SETUP


def declare(cast, **body):
    return cast.api(cast.security).post("/api/v1/emergencies/", {"reason": "A log held salts", **body})


@pytest.mark.slow
def test_the_old_salt_leaves_the_config_at_once_despite_a_freeze_and_a_running_rotation(rig, settings):
    alpha = rig.tenant()
    settings.ROTATION_GRACE_SECONDS = 600
    running = actions.rotate(alpha, **rig.signed)
    reconciler.reconcile()
    rig.freeze(timezone.now(), timezone.now() + DAY)

    api = rig.cast.api(rig.cast.security)
    reply = api.post("/api/v1/tenants/alpha/rotations/", {"reason": "Leaked", "emergency": True}).json()
    assert (rig.published(alpha).path, rig.published(alpha).fallback_path) == (None, None)
    assert api.get(f"/api/v1/rotations/{running.pk}/").json()["status"] == "superseded"
    assert reply["emergency"] == str(Emergency.objects.get().pk)
    rig.settle()
    rig.assert_at_rest()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("target", "struck"),
    [
        ({"tenant": "alpha", "confirmation": "alpha"}, {"alpha"}),
        ({"server": "pool", "confirmation": "pool"}, {"alpha", "bravo"}),
        ({"confirmation": "everyone"}, {"alpha", "bravo", "apart"}),
    ],
)
def test_an_emergency_reaches_the_salts_and_keys_of_its_scope_alone(cast, target, struck):
    cast.add_server("other", models=["elsewhere"])
    for tenant in (cast.tenant("alpha", models=[f"chat@{cast.server}", "large"]), cast.tenant("bravo")):
        issue_key(tenant, actor=cast.owner, name="app")
    issue_key(cast.tenant("apart", models=["elsewhere"]), actor=cast.owner, name="app")
    reply = declare(cast, revoke_keys=True, **target).json()
    assert (reply["keys_revoked"], reply["progress"]["salts"]) == (len(struck), len(struck))
    tenants = cast.config().tenants
    assert {entry.slug for entry in tenants if not entry.salt.path} == struck
    assert {entry.slug for entry in tenants if not entry.keys} == struck


@pytest.mark.slow
def test_a_sharing_partner_gets_the_new_salt_and_keeps_its_keys(rig):
    for tenant in rig.pair():
        issue_key(tenant, actor=tenant.owner, name="app")
    declare(rig.cast, tenant="alpha", confirmation="alpha", revoke_keys=True)
    probe, _ = issue_key(tenant, actor=SETUP, name="isolation check", probe=True)
    revoke_key(probe, actor=SETUP, reason="Its check has ended.")
    rig.tick()
    assert "Keys are unchanged" in Notice.objects.filter(topic="rotation.live", tenant=tenant).first().body
    assert {entry.slug: len(entry.keys) for entry in rig.cast.config().tenants} == {"alpha": 0, "bravo": 1}
    told = {notice.tenant.slug: notice.body for notice in Notice.objects.filter(topic="rotation.live")}
    assert "issue new ones" in told["alpha"]
    assert "Keys are unchanged" in told["bravo"]


@pytest.mark.parametrize(
    "body",
    [
        {"confirmation": "alpha"},
        {"tenant": "alpha", "confirmation": "everyone"},
        {"tenant": "alpha"},
        {"tenant": "nonesuch", "confirmation": "nonesuch"},
        {"tenant": "al\0pha", "confirmation": "alpha"},
        {"tenant": "", "confirmation": "everyone"},
        {"tenant": "alpha", "server": "pool", "confirmation": "alpha"},
    ],
)
def test_nothing_happens_without_a_clear_target_and_its_typed_name(cast, body):
    cast.tenant()
    assert declare(cast, **body).status_code == 400
    assert not Emergency.objects.exists()


@pytest.mark.slow
def test_the_review_waits_for_the_new_salts_and_for_a_second_security_owner(rig):
    rig.tenant()
    second = Person.objects.create(email="second-security@saltern.test", granted_roles=["security"])
    emergency = emergencies.declare(**rig.signed)
    assert {each.person for each in Notice.objects.get(topic="rotation.emergency").deliveries.all()} >= {second}
    with pytest.raises(Conflict, match="not live yet"):
        emergencies.sign_review(emergency, actor=second, review="Too early")
    rig.settle()
    assert [item.kind for item in attention.waiting_for(second)] == ["Emergency"]
    with pytest.raises(PermissionDenied):
        emergencies.sign_review(emergency, actor=rig.cast.security, review="My own")
    emergencies.sign_review(emergency, actor=second, review="Nothing was read")
    assert list(attention.waiting_for(second)) == []
    with pytest.raises(Conflict, match="already signed"):
        emergencies.sign_review(emergency, actor=second, review="Again")


@pytest.mark.slow
def test_the_worker_finishes_a_wide_emergency_whose_caller_died(cast, monkeypatch):
    for slug in ("alpha", "bravo", "charlie"):
        issue_key(cast.tenant(slug), actor=cast.owner, name="key")
    monkeypatch.setattr(emergencies, "BATCH", 1)
    monkeypatch.setattr(emergencies, "RESUME_AFTER", 0 * DAY)
    with monkeypatch.context() as dying:
        dying.setattr(emergencies, "finish", lambda emergency, actor: emergency)
        emergency = emergencies.declare(actor=cast.security, reason="A leak", revoke_keys=True)
    assert [len(tenant.keys) for tenant in cast.config().tenants] == [0, 1, 1]
    assert progress_of(emergency) == {"salts": 3, "waiting": 3}
    monkeypatch.setattr(reconciler, "_store", lambda: False)
    reconciler.advance()
    assert [(tenant.salt.path, tenant.keys) for tenant in cast.config().tenants] == [(None, [])] * 3
    assert (emergency.keys_revoked, emergency.rotations.count()) == (3, 3)


@pytest.mark.slow
def test_a_superseded_emergency_waits_for_its_successor_and_owners_hear_of_their_keys_at_once(rig):
    tenant = rig.tenant()
    issue_key(tenant, actor=tenant.owner, name="app")
    first = emergencies.declare(tenant=tenant, revoke_keys=True, **rig.signed)
    assert Notice.objects.get(topic="rotation.keys_revoked").deliveries.get().person == tenant.owner
    emergencies.declare(**rig.signed)

    assert progress_of(first) == {"salts": 1, "waiting": 1}
    with pytest.raises(Conflict, match="not live yet"):
        emergencies.sign_review(first, actor=rig.cast.security, review="Too early")
    rig.settle()
    assert "issue new ones" in Notice.objects.get(topic="rotation.live").body
    emergencies.sign_review(first, actor=rig.cast.security, review="Done")

    emergencies.declare(**rig.signed)
    rig.settle()
    assert "Keys are unchanged" in Notice.objects.filter(topic="rotation.live").first().body


@pytest.mark.slow
def test_an_emergency_whose_tenant_is_offboarded_waits_for_the_replicas(rig):
    tenant = rig.tenant()
    emergency = emergencies.declare(tenant=tenant, **rig.signed)
    offboard_tenant(tenant, **rig.signed)
    reconciler.reconcile()
    assert progress_of(emergency)["waiting"] == 1
    rig.confirm()
    assert progress_of(emergency)["waiting"] == 0
