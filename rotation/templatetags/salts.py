"""For the cards on a tenant's pages, whose views belong to an app that cannot import this one."""

from django import template

from rotation.models import KeyDelivery, Rotation
from rotation.queries.keys import in_use
from rotation.queries.outlook import outlook_of
from tenants.models import Tenant

register = template.Library()
register.simple_tag(outlook_of)


@register.simple_tag
def key_deliveries(tenant: Tenant) -> list[KeyDelivery]:
    return list(in_use().filter(tenant=tenant).order_by("name"))


@register.simple_tag
def troubled_rotation(tenant: Tenant) -> Rotation | None:
    """One on which Vault fails, be it in storing a new salt or in destroying a retired one."""
    return tenant.rotations.filter(failures__gt=0).first()
