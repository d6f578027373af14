import io
import re
import zipfile
from dataclasses import replace

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext
from django.urls import URLResolver, get_resolver

from audit.models import ChangeRecord
from tests.access.rule import ANYONE, Rule
from tests.access.world import RULES, SECRET
from web.models import Submission

pytestmark = pytest.mark.django_db

READS = [rule for rule in RULES if rule.method == "GET"]
#: A preview can be imported only once anyway.
WITHOUT_KEY = {"tenants:confirm-import"}
#: Each makes a new thing every time, so no rule may exempt it from being sent twice.
COSTLY_TO_REPEAT = {
    *("tenants:issue-key", "api:tenant-keys", "tenants:replace-key", "api:key-replace"),
    *("rotation:declare", "api:emergency-list", "notices:add-webhook", "api:webhook-list"),
    *("isolation:start", "api:check-list", "evidence:new", "api:pack-list", "evidence:sign", "api:statement-list"),
}


def routes(patterns=None, prefix=""):
    for pattern in get_resolver().url_patterns if patterns is None else patterns:
        if isinstance(pattern, URLResolver):
            yield from routes(pattern.url_patterns, prefix + (f"{pattern.namespace}:" if pattern.namespace else ""))
        else:
            yield f"{prefix}{pattern.name or pattern.pattern}", pattern.callback


def methods(view):
    """A function view does not tell its methods, so another test tries POST on those without a rule for it."""
    if not hasattr(view, "cls"):
        return set()
    offered = getattr(view, "actions", None) or [name for name in view.cls.http_method_names if hasattr(view.cls, name)]
    return {method.upper() for method in offered} - {"HEAD", "OPTIONS"}


def readable(content):
    if content.startswith(b"PK"):
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            content = b"".join(archive.read(name) for name in archive.namelist())
    return content.decode(errors="replace")


def gist(reply):
    text = readable(reply.content)
    return f"{reply.status} {reply.location} {re.findall('errorlist.*', text) or text[:300]}"


def is_refusal(reply):
    return reply.status in {401, 403, 404} or reply.location.startswith("/sign-in/?next=")


def test_every_route_has_a_rule():
    stated = {(rule.route, rule.method) for rule in RULES}
    unruled = {name for name, _ in routes()} - {route for route, _ in stated}
    unruled |= {
        f"{method} {name}" for name, view in routes() for method in methods(view) if (name, method) not in stated
    }
    assert not unruled, "State who may use these in tests/access/rules/."


@pytest.mark.slow
def test_a_page_without_a_rule_for_posting_takes_no_post(world, undone):
    posting = {rule.route for rule in RULES if rule.method == "POST"}
    for rule in READS:
        if rule.route not in posting and not rule.route.startswith("api:"):
            with undone():
                rule.prepare(world, world.alpha)
                reply = world.call(replace(rule, method="POST", body=None), max(rule.who), world.alpha)
                assert reply.status == 405, rule


@pytest.mark.parametrize("rule", RULES, ids=str)
def test_each_role_gets_what_the_rule_says(world, undone, rule):
    rule.prepare(world, world.alpha)
    records = ChangeRecord.objects.count()
    for role in sorted(ANYONE):
        with undone():
            reply = world.call(rule, role, world.alpha)
            recorded = ChangeRecord.objects.count() - records
        if role not in rule.who:
            assert is_refusal(reply), f"{role} got in: {gist(reply)}"
            assert not recorded, f"{role} was refused, but changed something"
        else:
            got_in = reply.status == rule.status if rule.status else reply.status < 400 and not is_refusal(reply)
            assert got_in, f"{role} did not get in: {gist(reply)}"
            if not rule.unrecorded:
                assert bool(recorded) == (rule.method != "GET"), f"{role} left {recorded} change records"
        if role in {"owner", "member", "anonymous"}:
            assert SECRET not in readable(reply.content).lower(), f"{role} learned of another tenant"


@pytest.mark.parametrize("rule", [rule for rule in READS if "owner" in rule.who], ids=str)
def test_no_filter_tells_an_owner_of_another_tenant(world, rule):
    """Asking for the other tenant must look exactly like asking for one that does not exist."""

    def answer(name, value):
        reply = world.call(rule, "owner", world.alpha, query={name: value})
        text = readable(reply.content).replace(value, "?")
        # Tokens, times and signatures differ from one call to the next, and all of them hold digits.
        return reply.status, re.sub(r"<time.*?</time>|\S*\d\S*", "", text)

    rule.prepare(world, world.alpha)
    for name in ("tenant", "q", "actor") if rule.args is Rule.args else ("tenant",):
        assert answer(name, SECRET) == answer(name, "nonesuch"), name


@pytest.mark.slow
def test_every_write_that_is_sent_twice_acts_once(world, undone):
    repeated = set()
    for rule in RULES:
        if rule.method == "GET" or rule.unrecorded or rule.route in WITHOUT_KEY or rule.route.startswith("signin:"):
            continue
        with undone():
            rule.prepare(world, world.alpha)
            args, role = rule.args(world, world.alpha), max(rule.who)
            body = rule.body(world, world.alpha) if callable(rule.body) else rule.body
            same = replace(rule, args=lambda *_, args=args: args, body=body)
            if rule.route.startswith("api:"):
                same = replace(same, options={**(rule.options or {}), "headers": {"Idempotency-Key": "one"}})
            else:
                shown = world.call(replace(same, method="GET", body=None), role, world.alpha)
                # A page for a selection has no form until something is selected.
                has_form = b"<form" in shown.content.partition(b"<main")[2]
                assert not has_form or b'name="idempotency_key"' in shown.content, rule
                same = replace(same, body={**(body or {}), "idempotency_key": "one"})
            world.call(same, role, world.alpha)
            assert Submission.objects.exclude(reply=None).count() == 1, rule
            records = ChangeRecord.objects.count()
            again = world.call(same, role, world.alpha)
            # 409 is for a secret, and 401 for a write that revoked the caller's own token.
            assert again.status < 400 or again.status in {401, 409}, f"{rule}: {gist(again)}"
            assert ChangeRecord.objects.count() == records, rule
            repeated.add(rule.route)
    assert repeated >= COSTLY_TO_REPEAT


@pytest.mark.slow
def test_anothers_tenant_answers_like_one_that_does_not_exist(world, undone):
    for rule in READS:
        if "owner" not in rule.who or "outsider" in rule.who:
            continue
        with undone():
            rule.prepare(world, world.alpha)
            if rule.args(world, world.alpha) == ["alpha"]:
                nowhere = replace(rule, args=lambda *_: ["nonesuch"])
                theirs, none = world.call(rule, "owner", world.other), world.call(nowhere, "owner", world.other)
                assert (theirs.status, len(theirs.content)) == (404, len(none.content)), rule


@pytest.mark.slow
def test_query_counts_do_not_grow_with_the_number_of_tenants(world, undone):
    def counts():
        found = {}
        for rule in READS:
            for role in {"security", "owner", "gateway"} & rule.who or {max(rule.who)}:
                with undone():
                    rule.prepare(world, world.alpha)
                    with CaptureQueriesContext(connection) as queries:
                        world.call(rule, role, world.alpha)
                found[f"{rule} as {role}"] = len(queries)
        return found

    world.furnished("bravo")
    few = counts()
    for name in ("charlie", "delta", "echo"):
        world.furnished(name)
    assert {name: (few[name], count) for name, count in counts().items() if count > few[name]} == {}
