import pytest
from django.core.exceptions import ValidationError

from tenants.actions.requests import change_tenant
from tests.cast import SETUP


def test_what_names_a_user_reaches_the_gateways_once_it_is_signed(cast):
    tenant = cast.tenant(cache_scope="user")
    change_tenant(tenant, actor=SETUP, reason="Open WebUI", user_source="X-OpenWebUI-User-Id")
    assert [each.user_source for each in cast.config().tenants] == [""]
    cast.sign(tenant)
    assert [each.user_source for each in cast.config().tenants] == ["X-OpenWebUI-User-Id"]
    assert "X-OpenWebUI-User-Id" in cast.browser(cast.owner).get(tenant.get_absolute_url()).text


def test_neither_a_key_nor_a_prompt_can_name_a_user(cast):
    tenant = cast.tenant()
    for source in ("x-API-key", "Authorization", "messages", "X-A B"):
        with pytest.raises(ValidationError, match="safety_identifier"):
            change_tenant(tenant, actor=SETUP, reason="Trying", user_source=source)
