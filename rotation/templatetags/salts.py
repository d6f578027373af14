"""For the salt card on a tenant's page, whose view belongs to an app that cannot import this one."""

from django import template

from rotation.models import Rotation
from rotation.queries.outlook import outlook_of
from tenants.models import Tenant

register = template.Library()
register.simple_tag(outlook_of)


@register.simple_tag
def troubled_rotation(tenant: Tenant) -> Rotation | None:
    """One on which Vault fails, be it in storing a new salt or in destroying a retired one."""
    return tenant.rotations.filter(failures__gt=0).first()
