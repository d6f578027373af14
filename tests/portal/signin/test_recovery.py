from datetime import timedelta

import pytest
from click.testing import CliRunner
from django.contrib.sessions.models import Session
from django.core.management import CommandError, call_command
from django.test import Client
from django.utils import timezone

from audit.models import ChangeRecord
from portal import cli
from portal.signin import recovery
from portal.signin.links import link_for
from tenants.actions import people
from tenants.models import Person
from tests.cast import SETUP
from tests.portal.signin.provider import person_in


@pytest.fixture
def saltern(monkeypatch, tmp_path, db):
    """Runs the command in this process, away from any local stack."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("DJANGO_SETTINGS_MODULE", "tests.settings")
    # Django closes its connections after a command, which would end the test's transaction.
    monkeypatch.setattr("django.db.connections.close_all", lambda: None)
    return lambda *arguments: CliRunner().invoke(cli.main, arguments)


def link(person):
    return recovery.issue_link(person.email, actor=SETUP, reason="The provider is down.")


def test_the_first_administrator_is_named_on_the_server_and_signs_in(saltern, provider):
    for _ in range(2):
        assert saltern("first-admin", "Security@saltern.test").exit_code == 0
    assert person_in(provider.sign_in("security@saltern.test")).is_security
    assert ChangeRecord.objects.get(action="person.roles_changed").actor.startswith("system: command line")


def test_a_second_administrator_takes_a_reason(saltern, cast):
    refused = saltern("first-admin", "second@saltern.test")
    assert (refused.exit_code, Person.objects.filter(email="second@saltern.test").exists()) == (1, False)
    assert "--reason" in refused.output
    saltern("first-admin", cast.operator.email, "--reason", "Nobody else can be reached.")
    assert Person.objects.get(pk=cast.operator.pk).roles == ["operator", "security"]


def test_a_recovery_link_signs_in_once_for_an_hour_and_is_recorded(saltern, cast, client, settings):
    settings.LOCAL_MODE = False
    url = saltern("recover", cast.security.email, "--reason", "The provider is down.").output.strip()
    assert person_in(client.get(url)) is None
    assert person_in(client.post(url, follow=True)) == cast.security
    assert Session.objects.get().expire_date <= timezone.now() + timedelta(hours=1)
    assert Client().post(url).status_code == 403
    used, issued = ChangeRecord.objects.all()[:2]
    assert (issued.action, issued.reason, used.action) == ("recovery.issued", "The provider is down.", "recovery.used")
    assert url.split("/")[-2] not in issued.text + used.text


@pytest.mark.parametrize("email", ["nobody@saltern.test", "owner@saltern.test", "robot@automation.invalid"])
def test_only_an_active_person_gets_a_recovery_link(saltern, cast, email):
    people.deactivate(cast.owner, actor=SETUP, reason="left")
    people.add_automation(actor=SETUP, name="robot", reason="test")
    result = saltern("recover", email, "--reason", "test")
    assert (result.exit_code, email in result.output, "http" in result.output) == (1, True, False)


def test_a_recovery_link_needs_its_secret_and_runs_out(cast, client, monkeypatch):
    url = link(cast.security)
    assert client.post(url[:-3] + "/").status_code == 403
    assert client.get(url).status_code == 200
    monkeypatch.setattr(recovery, "LINK_LIFE", timedelta(0))
    assert client.post(url).status_code == 403


def test_a_newer_recovery_link_ends_the_older_one_of_that_person_alone(cast, client):
    urls = [link(cast.security), link(cast.operator), link(cast.security)]
    assert [client.get(url).status_code for url in urls] == [403, 200, 200]


def test_reactivation_revives_no_link(cast, client):
    urls = [link(cast.owner), link_for(cast.owner)]
    people.deactivate(cast.owner, actor=SETUP, reason="left")
    people.reactivate(cast.owner, actor=SETUP, reason="came back")
    assert [client.get(url).status_code for url in urls] == [403, 403]


def test_a_local_link_works_once_and_the_page_says_how_to_get_another(cast, client):
    url = link_for(cast.owner)
    assert person_in(client.get(url, follow=True)) == cast.owner
    page = Client().get(url)
    assert page.status_code == 403
    assert "manage sign_in_link" in page.text


def test_production_has_no_local_links(cast, client, settings):
    url = link_for(cast.owner)
    settings.LOCAL_MODE = False
    assert client.get(url).status_code == 404
    with pytest.raises(CommandError, match="local mode only"):
        call_command("sign_in_link", cast.owner.email)
    page = client.get("/sign-in/").text
    assert "sign_in_link" not in page
    assert "SALTERN_OIDC_ISSUER" in page
