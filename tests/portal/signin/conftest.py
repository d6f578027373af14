import pytest
from django.core.cache import cache

from tests.portal.signin.provider import CLIENT_ID, CLIENT_SECRET, Provider


@pytest.fixture(scope="session")
def running_provider():
    with Provider().running() as provider:
        yield provider


@pytest.fixture
def provider(running_provider, settings, monkeypatch):
    """The portal in production mode, with a provider whose groups are mapped."""
    monkeypatch.setenv("AUTHLIB_INSECURE_TRANSPORT", "1")
    monkeypatch.setenv("no_proxy", "127.0.0.1,localhost")
    settings.LOCAL_MODE = False
    settings.OIDC_ISSUER = running_provider.url
    settings.OIDC_RP_CLIENT_ID, settings.OIDC_RP_CLIENT_SECRET = CLIENT_ID, CLIENT_SECRET
    settings.OIDC_ROLE_GROUPS = {"operator": ["platform"], "security": ["infosec", "CN=Sec,DC=test"], "auditor": []}
    settings.OIDC_TENANT_GROUP_PREFIX = "tenant-"
    cache.clear()
    yield running_provider
    running_provider.reset()
