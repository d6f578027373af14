import pytest
from django.core.exceptions import PermissionDenied

from audit.actions import audited_action
from tenants.models import Tenant
from tenants.permissions import can_manage, can_operate

pytestmark = pytest.mark.django_db


def name_of(tenant, *, actor):
    return tenant.name


def test_the_rule_is_asked_before_the_action_runs(cast):
    action, tenant = audited_action(can_operate)(name_of), cast.tenant()
    assert action(tenant, actor=cast.operator) == tenant.name
    with pytest.raises(PermissionDenied, match=can_operate.__doc__):
        action(tenant, actor=cast.owner)


@pytest.mark.parametrize("reload", [False, True])
def test_the_subject_is_read_again_on_request_even_if_it_is_given_by_name(cast, reload):
    tenant = cast.tenant()
    Tenant.objects.update(name="Renamed")
    seen = audited_action(can_operate, reload=reload)(name_of)(tenant=tenant, actor=cast.operator)
    assert (seen == "Renamed") == reload


def test_a_rule_about_the_subject_judges_it_as_it_is_now(cast):
    action, tenant = audited_action(can_manage)(name_of), cast.tenant()
    assert action(tenant, actor=cast.owner) == tenant.name
    Tenant.objects.update(owner=cast.outsider)
    with pytest.raises(PermissionDenied):
        action(tenant, actor=cast.owner)
