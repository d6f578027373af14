"""Schemathesis against a running stack: no 500, and every reply matches the schema.

pip install schemathesis && ./run test -s tests/benchmarks/fuzzing/api.py
"""

import json
import os
import subprocess
from pathlib import Path

from tests.e2e.conftest import own_stack  # noqa: F401
from tests.polling import wait_for

CHECKS = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
BY_ID = "alerts checks emergencies freezes gateway-credentials models notices people releases rotations routes tokens"
#: These end things that the other calls need, so they come last.
FINAL = "(offboard|retire|reject|withdraw|transfer|deactivate|revoke)/$"


def known_values(api):
    values = {f"{name}.id": [row["id"] for row in api.list(f"{name}/")] for name in BY_ID.split()}
    slugs = [tenant["slug"] for tenant in api.list("tenants/")]
    return values | {
        "tenants.slug": slugs,
        "keys.id": [key["id"] for slug in slugs for key in api.list(f"tenants/{slug}/keys/")],
        "servers.name": ["simulator"],
        "replicas.name": ["local-1"],
        "changes.number": [1, 20, 40],
        "duties.kind": ["monitoring"],
        "policy.sensitivity": ["public", "regulated"],
        "schedules.level": ["tenant", "sensitivity"],
        "schedules.name": [*slugs, "public"],
    }


def test_no_call_breaks_the_api_or_its_schema(own_stack, tmp_path):  # noqa: F811
    with own_stack("--few-examples") as stack:
        # One person with every right gets past the most permission checks.
        caller = stack.start().api("owner")
        me = caller.get("me/")
        stack.api("security").post(f"people/{me['id']}/roles/", roles=["operator", "security"], reason="Fuzzing")
        wait_for(lambda: caller.list("tenants/", status="live"), "the example tenants")

        def fuzz(token, *selection):
            known = {"values": known_values(caller), "own": [str(me["id"]), me["token"]["id"].lstrip("0")]}
            hooks = {"SCHEMATHESIS_HOOKS": "hooks", "SALTERN_FUZZING_KNOWN": json.dumps(known)}
            options = ["--checks", CHECKS, "--phases", "coverage,fuzzing", "--max-examples", "30", "--seed", "1"]
            command = ["schemathesis", "run", schema, "--url", stack.portal, "-H", f"Authorization: Bearer {token}"]
            environment = os.environ | hooks | {"PYTHONPATH": str(Path(__file__).parent)}
            return subprocess.run([*command, *options, *selection], env=environment, cwd=tmp_path).returncode

        (schema := tmp_path / "schema.json").write_text(json.dumps(caller.get("schema/")))
        exits = [
            fuzz(stack.api("gateway").token, "--include-path-regex", "/gateway/"),
            fuzz(caller.token, "--exclude-path-regex", FINAL),
            fuzz(caller.token, "--include-path-regex", FINAL),
        ]
    assert exits == [0, 0, 0]
