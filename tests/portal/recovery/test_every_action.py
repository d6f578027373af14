"""Every kind of change made after the backup is kept, listed, or declared to need nothing."""

import ast
import re
from datetime import timedelta
from importlib import import_module
from pathlib import Path

import pytest
from django.apps import apps
from django.utils import timezone

from evidence.actions.statements import sign_statement, withdraw_statement
from evidence.models import Statement
from notices.actions import add_webhook
from portal.recovery import outcomes
from portal.recovery.actions import reconcile
from portal.recovery.queries import current_plan
from rotation import reconciler
from rotation.actions import emergencies, schedules
from rotation.models import Freeze, Rotation
from rotation.queries.schedules import schedule_at
from tenants.actions import servers, signing, tokens
from tenants.actions.requests import change_tenant
from tenants.actions.self_service import change_self_service
from tenants.queries.policy import self_service
from tests.cast import SETUP

ROOT = Path(outcomes.__file__).parents[2]
RECORDING = re.compile(r"\b(record|record_each|record_many|Entry|credentials\.(issue|revoke|begin_grace))\(")
ACTION = re.compile(r"[a-z_]+\.[a-z_]+")
FORMATTED_ACTION = re.compile(r"f'([a-z_]+\.{[^}]+}|{[^}]+}\.[a-z_]+)'")
NOT_ACTIONS = {"automation.invalid"}
#: Actions whose names are put together, by the code that does so.
FORMATTED = {
    "f'request.{state}'": {"request.rejected", "request.withdrawn"},
    "f'{prefix}.revoked'": {f"{kind}.revoked" for kind in ("token", "gateway_credential")},
    "f'{prefix}.expiry_shortened'": {f"{kind}.expiry_shortened" for kind in ("key", "token", "gateway_credential")},
}
BY_SETUP = {"actor": SETUP, "reason": "After the backup"}


def actions_in(path):
    """The strings shaped like an action in a module that records changes, other than topics of notices."""
    module = import_module(".".join(path.relative_to(ROOT).with_suffix("").parts))
    nodes = list(ast.walk(ast.parse(path.read_text())))
    notices = [node for node in nodes if isinstance(node, ast.Call) and ast.unparse(node.func) in {"notify", "Notice"}]
    topics = {inner for call in notices for inner in ast.walk(call)}
    values = [node.value for node in nodes if isinstance(node, ast.Constant) and node not in topics]
    values += [value for name, value in vars(module).items() if name.isupper()]
    formatted = [ast.unparse(node) for node in nodes if isinstance(node, ast.JoinedStr) and node not in topics]
    for code in filter(FORMATTED_ACTION.fullmatch, formatted):
        assert code in FORMATTED, f"List in FORMATTED the actions that {code} gives in {path}."
        values += FORMATTED[code]
    return {value for value in values if isinstance(value, str) and ACTION.fullmatch(value)} - NOT_ACTIONS


def test_every_action_says_what_a_restore_does_with_it():
    folders = [Path(app.path) for app in apps.get_app_configs() if Path(app.path).parent == ROOT]
    files = [path for folder in folders for path in folder.rglob("*.py") if RECORDING.search(path.read_text())]
    recorded = {action for path in files for action in actions_in(path)}
    assert {"key.revoked", "rotation.published", "request.handed_over"} <= recorded
    declared = [*outcomes.RECONCILED_BY_A_STEP, *outcomes.LISTED, *outcomes.NEEDS_NOTHING]
    assert not recorded - set(declared), "Say in portal/recovery/outcomes.py what a restore does with these."
    assert not set(declared) - recorded, "Either nothing records these, or this test cannot see what does."
    assert len(declared) == len(set(declared))


def listed():
    return " ".join(f"{loss.kind} {loss.subject}: {loss.remedy}" for loss in current_plan().losses)


def test_what_people_decided_after_the_backup_is_kept_or_listed(cast, losing, vault_as):
    tenant, now = cast.tenant(), timezone.now()
    week = {"starts_at": now, "ends_at": now + timedelta(days=7)}
    statement = {"actor": cast.security, "kind": "licence", "note": "Checked"}
    sign_statement(**statement)
    with losing():
        schedules.add_freeze(name="Launch", **week, **BY_SETUP)
        schedules.lift_freeze(schedules.add_freeze(name="Mistake", **week, **BY_SETUP), **BY_SETUP)
        schedules.set_schedule(schedule_at("tenant", "alpha"), every_days=3, **BY_SETUP)
        emergencies.declare(tenant=tenant, **BY_SETUP)
        withdraw_statement(sign_statement(**statement), **BY_SETUP)
        tokens.issue_token(cast.operator, actor=SETUP, name="deploys", expires_at=week["ends_at"])
        gone, _ = tokens.issue_token(cast.operator, actor=SETUP, name="gone", expires_at=week["ends_at"])
        tokens.revoke_token(gone, **BY_SETUP)
        vault_as("web")
        add_webhook(actor=SETUP, name="pager", address="https://hooks.example.org/x")
        vault_as("worker")

    lost = listed()
    for words in ("every days: 3", "emergency for alpha", "Token deploys", "Webhook pager"):
        assert words in lost
    assert "Token gone" not in lost
    reconcile(actor=cast.security, reason="Restored")
    assert [(freeze.name, freeze.ends_at) for freeze in Freeze.objects.all()] == [("Launch", week["ends_at"])]
    assert Statement.objects.get().state == "withdrawn"


@pytest.mark.parametrize(
    ("backup", "lost", "enabled"), [(True, [False], False), (True, [False, True], True), (False, [True], False)]
)
def test_self_service_stays_off_and_is_never_turned_on(cast, losing, backup, lost, enabled):
    change_self_service(enabled=backup, **BY_SETUP)
    with losing():
        cast.tenant()
        for value in lost:
            change_self_service(enabled=value, **BY_SETUP)
    reconcile(actor=cast.security, reason="Restored")
    assert self_service().enabled == enabled


def test_a_scheduled_rotation_does_not_switch_until_the_restore_is_reconciled(cast, losing):
    rotation = Rotation.objects.create(salt=cast.tenant().salt, kind="routine", status="stored", scheduled=True)
    with losing():
        schedules.add_freeze(
            name="Launch", starts_at=timezone.now(), ends_at=timezone.now() + timedelta(days=1), **BY_SETUP
        )
    reconciler.reconcile()
    rotation.refresh_from_db()
    assert rotation.is_held


def test_a_rejected_request_comes_back_without_its_signatures(cast, losing):
    tenant = cast.tenant(rpm=10)
    change_tenant(tenant, actor=cast.operator, reason="More", rpm=20)
    signing.approve(tenant, actor=cast.owner, reason="Yes")
    with losing():
        signing.reject(tenant, actor=cast.owner, reason="No, after all")
    assert "reject it again" in listed()
    reconcile(actor=cast.security, reason="Restored")
    signing.confirm_isolation(tenant, actor=cast.security, reason="Yes")
    assert tenant.rpm == 10


def test_a_shape_closed_at_one_endpoint_does_not_reopen(cast, losing):
    model = cast.server.served_models.get(name="chat")
    with losing(["vault"]):
        closed = {url: routes | {"chat": {"stream": "leak"}} for url, routes in model.clearances.items()}
        servers.set_clearances(model, clearances=closed, **BY_SETUP)
    reconcile(actor=cast.security, reason="Restored")
    model.refresh_from_db()
    assert "chat" not in model.open_routes
    assert "completions" in model.open_routes


def test_an_action_that_nobody_declared_is_listed_all_the_same():
    assert "widget.made" in outcomes.remedy_for("widget.made")
