import io
import json
import logging
from unittest.mock import patch

import pytest
from django.db import OperationalError, connection
from django.db.migrations.recorder import MigrationRecorder
from django.test import Client

from portal.logs import JsonFormatter, masked
from tenants.models import ApiToken, Key, Person
from tenants.rollout.models import GatewayCredential


@pytest.fixture
def lines():
    handler = logging.StreamHandler(output := io.StringIO())
    handler.setFormatter(JsonFormatter())
    logging.root.addHandler(handler)
    yield lambda: [json.loads(line) for line in output.getvalue().splitlines()]
    logging.root.removeHandler(handler)


@pytest.fixture
def database_down(db):
    with patch.object(connection, "cursor", side_effect=OperationalError("postgresql://saltern:hunter2@db is down")):
        yield


def test_a_request_is_logged_with_its_id_and_person_but_not_its_query(db, client, lines):
    client.force_login(Person.objects.create(email="owner@saltern.test"))

    response = client.get("/tenants/?q=private")

    (line,) = lines()
    assert line["request"] == response["X-Request-Id"]
    assert (line["path"], line["status"], line["person"]) == ("/tenants/", 200, "owner@saltern.test")
    assert "private" not in str(line)


def test_a_failing_sign_in_logs_the_error_but_not_the_link(database_down, lines):
    link = "/sign-in/link/1/still-works/"

    response = Client(raise_request_exception=False).get(link)

    error, request = lines()
    assert response.status_code == request["status"] == 500
    assert error["request"] == request["request"] == response["X-Request-Id"]
    assert "OperationalError" in error["error"]
    assert "still-works" not in str(lines())
    assert "hunter2" not in str(lines())


@pytest.mark.parametrize("path", ["/sign-in/recover/7/hidden/", "/sign-in/callback/?state=1&code=hidden"])
def test_the_other_ways_in_are_masked_too(path):
    assert "hidden" not in masked(f"Error handling request GET {path}")


@pytest.mark.parametrize("kind", [Key, ApiToken, GatewayCredential])
def test_a_credential_pasted_into_a_path_is_masked(kind):
    assert masked(f"/keys/{kind().new_secret()}/") == f"/keys/{kind.PREFIX}***/"


def test_a_path_cannot_start_a_line_of_its_own(db, client, lines):
    client.get("/a%0Aforged")

    assert lines()[-1]["message"] == "GET /a\\nforged 404"


def test_probes_are_answered_under_any_host_name_and_not_logged(db, client, lines):
    assert [client.get(path, HTTP_HOST="10.0.0.7").status_code for path in ("/healthz", "/readyz")] == [200, 200]
    assert lines() == []


def test_without_its_database_the_portal_is_alive_but_not_ready(database_down, client):
    assert [client.get(path).status_code for path in ("/healthz", "/readyz")] == [200, 503]


def test_a_database_behind_the_release_is_not_ready(db, client):
    MigrationRecorder(connection).record_unapplied("rotation", "0001_initial")

    assert "saltern migrate" in client.get("/readyz").json()["status"]
