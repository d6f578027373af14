"""Tenants and keys as a viewer may see them. Pages and the API reach them through nothing else."""

from typing import Any

from django.db.models import Prefetch, QuerySet
from django.shortcuts import get_object_or_404

from tenants.models import Isolation, Key, Maintainer, Membership, Person, ServedModel, Tenant
from tenants.models.register import APPROVED
from tenants.terms import TERMS, Terms


def with_terms(tenants: QuerySet[Tenant]) -> QuerySet[Tenant]:
    """Load all that `terms_of` reads, in a fixed number of queries."""
    return tenants.select_related("owner", "group", "salt").prefetch_related(
        Prefetch("allowlist", ServedModel.objects.select_related("server")),
        Prefetch("memberships", Membership.objects.select_related("person")),
    )


def with_standing(keys: QuerySet[Key]) -> QuerySet[Key]:
    """Load what `needs_replacing` and `has_no_models` read."""
    return keys.prefetch_related("tenant__maintainers", "tenant__allowlist")


def tenants_for(viewer: Person) -> QuerySet[Tenant]:
    tenants = with_terms(Tenant.objects.all())
    return tenants if viewer.sees_all else tenants.filter(slug__in=viewer.tenant_slugs)


def tenant_for(viewer: Person, slug: str) -> Tenant:
    """Another's tenant is a 404, exactly like one that does not exist."""
    return get_object_or_404(tenants_for(viewer), slug=slug)


def keys_for(viewer: Person) -> QuerySet[Key]:
    keys = Key.objects.filter(probe=False).select_related("tenant", "owner")
    return keys if viewer.sees_all else keys.filter(tenant__slug__in=viewer.tenant_slugs)


def maintainers_for(viewer: Person) -> QuerySet[Maintainer]:
    maintainers = Maintainer.objects.select_related("tenant", "person")
    return maintainers if viewer.sees_all else maintainers.filter(tenant__slug__in=viewer.tenant_slugs)


def models_for(viewer: Person) -> QuerySet[ServedModel]:
    return all_models_for(viewer).filter(retired_at=None, server__retired_at=None)


def all_models_for(viewer: Person) -> QuerySet[ServedModel]:
    """With the retired. A dedicated server's name and models would tell an owner of another tenant."""
    models = ServedModel.objects.select_related("server")
    if viewer.sees_all:
        return models
    own = models.filter(server__dedicated_to__slug__in=viewer.tenant_slugs)
    return models.filter(server__isolation=Isolation.SHARED) | own


def terms_of(tenant: Tenant) -> Terms:
    """The terms in force, or for a pending tenant those requested."""
    memberships = [membership for membership in tenant.memberships.all() if not membership.from_provider]
    values: dict[str, Any] = {
        "owner": tenant.owner.email,
        "members": tuple(sorted(membership.person.email for membership in memberships)),
        "models": tuple(sorted(model.reference for model in tenant.allowlist.all())),
        "group": tenant.group.name if tenant.group else "",
    }
    columns = {name: getattr(tenant, name) for name in TERMS if name not in values}
    values.update((name, tuple(value) if isinstance(value, list) else value) for name, value in columns.items())
    return Terms(**values)


def sharing_with(tenant: Tenant, group: str) -> QuerySet[Tenant]:
    """The other tenants that use the cache of `group` now."""
    others = Tenant.objects.filter(group__name=group, status__in=APPROVED).exclude(slug=tenant.slug)
    return others.select_related("owner") if group else others.none()
