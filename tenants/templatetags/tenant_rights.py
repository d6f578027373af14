"""For the head of a tenant's tabs, whose views belong to four apps."""

from django import template

from tenants import permissions
from tenants.models import Person, Tenant

register = template.Library()


@register.filter
def may_manage(viewer: Person, tenant: Tenant) -> bool:
    return permissions.can_manage(viewer, tenant) and not tenant.has_ended


@register.filter
def may_maintain(viewer: Person, tenant: Tenant) -> bool:
    return permissions.can_maintain(viewer, tenant) and not tenant.has_ended


@register.filter
def may_resume(viewer: Person, tenant: Tenant) -> bool:
    return permissions.can_resume(viewer, tenant)
