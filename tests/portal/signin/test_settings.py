import runpy

import pytest

from gateway.environment import SettingError
from portal.settings import signin


@pytest.fixture
def settings_from(monkeypatch):
    def load(**environment):
        for name, value in environment.items():
            monkeypatch.setenv(f"SALTERN_{name}", value)
        return runpy.run_path(signin.__file__)

    return load


def test_groups_are_listed_with_commas_or_as_json(settings_from):
    found = settings_from(
        OIDC_OPERATOR_GROUPS="platform, on call",
        OIDC_SECURITY_GROUPS='["CN=Sec,DC=test"]',
        OIDC_TENANT_GROUPS='["alpha=CN=Alpha,DC=test"]',
    )
    assert found["OIDC_ROLE_GROUPS"]["operator"] == ["platform", "on call"]
    assert found["OIDC_ROLE_GROUPS"]["security"] == ["CN=Sec,DC=test"]
    assert found["OIDC_TENANT_GROUPS"] == [("alpha", "CN=Alpha,DC=test")]


@pytest.mark.parametrize(
    ("name", "value", "words"),
    [
        ("OIDC_ISSUER", "https://id.saltern.test", "SALTERN_OIDC_CLIENT_ID is not set"),
        ("OIDC_SECURITY_GROUPS", '["unfinished', "JSON list"),
        ("OIDC_SECURITY_GROUPS", "[1]", "names in quotes"),
        ("OIDC_TENANT_GROUPS", "alpha", "slug=group"),
        ("SESSION_HOURS", "0", "between 1 and 168"),
    ],
)
def test_an_unusable_setting_stops_the_portal_with_its_name(settings_from, name, value, words):
    with pytest.raises(SettingError, match=words):
        settings_from(**{name: value})
