from collections.abc import Iterator

from django.db.models import Q
from django.template.defaultfilters import pluralize
from django.urls import reverse

from rotation.models import Comparison
from rotation.models.rotations import stalled
from rotation.queries import plans
from rotation.queries.findings import needing_remedy
from rotation.queries.keys import held_up_for
from rotation.queries.rotations import emergencies, rotations_for
from tenants.models import Person
from web.attention import MAX_ITEMS, Item
from web.times import stamp


def waiting_for(viewer: Person) -> Iterator[Item]:
    yield from _rotations(viewer)
    yield from _plans(viewer)
    yield from _keys(viewer)
    if viewer.sees_all:
        yield from _reviews(viewer)
        yield from _vault()


def _rotations(viewer: Person) -> Iterator[Item]:
    for rotation in rotations_for(viewer).filter(stalled() | Q(failures__gt=0)).order_by("requested_at")[:MAX_ITEMS]:
        names = ", ".join(tenant.name for tenant in rotation.tenants.all())
        title = (
            f"The rotation for {names} has stalled" if rotation.is_open else f"An old salt of {names} is not destroyed"
        )
        url = rotation.get_absolute_url()
        yield Item("Rotation", title, rotation.hold_up, rotation.requested_at, "Inspect", url, rotation.is_stalled)


def _plans(viewer: Person) -> Iterator[Item]:
    for plan in plans.overdue(plans.plans_for(viewer))[:MAX_ITEMS]:
        if plan.run_at and (tenants := plan.salt.tenants.all()):
            title = f"The salt of {', '.join(tenant.name for tenant in tenants)} is overdue"
            detail = f"It is past its maximum age. The next run is at {stamp(plan.run_at)}."
            action, url = "Rotate" if viewer.is_security else "Inspect", reverse("rotation:tenant", args=[tenants[0]])
            yield Item("Rotation", title, detail, plan.deadline, action, url, urgent=True)
    if viewer.sees_all and (first := (late := plans.late(plans.current())).first()) and first.deadline:
        title = f"{(count := late.count()):,} salt{pluralize(count)} will pass the maximum age"
        detail = f"A freeze or a window holds the rotation back. The first is overdue from {stamp(first.deadline)}."
        yield Item("Rotation", title, detail, None, "Inspect", f"{reverse('rotation:planned')}?overdue=soon")
    for plan in plans.soon(plans.plans_for(viewer)).filter(salt__tenants__owner=viewer).distinct()[:MAX_ITEMS]:
        for tenant in plan.salt.tenants.all():
            if tenant.owner_id == viewer.pk and plan.run_at and not plan.is_overdue:
                title, url = f"The salt of {tenant.name} rotates soon", reverse("rotation:tenant", args=[tenant])
                yield Item("Rotation", title, f"Its cache goes cold at {stamp(plan.run_at)}.", None, "Inspect", url)


def _keys(viewer: Person) -> Iterator[Item]:
    for delivery in held_up_for(viewer)[:MAX_ITEMS]:
        title = f"The key {delivery} of {delivery.tenant.name} is not being delivered"
        revoked = "It was revoked. The next is delivered when the owner asks for it."
        detail = revoked if delivery.status == "revoked" else delivery.error
        yield Item("Key", title, detail, None, "Inspect", delivery.get_absolute_url())


def _reviews(viewer: Person) -> Iterator[Item]:
    for emergency in emergencies().filter(reviewed_at=None).order_by("declared_at")[:MAX_ITEMS]:
        title, action = f"The {emergency} awaits its review", "Review" if viewer.is_security else "Inspect"
        yield Item("Emergency", title, emergency.reason, emergency.declared_at, action, emergency.get_absolute_url())


def _vault() -> Iterator[Item]:
    url, comparison = reverse("rotation:vault"), Comparison.latest()
    if oldest := needing_remedy().last():
        detail = f"{oldest.get_kind_display()}: {oldest.path}. Paths that need a remedy: {needing_remedy().count()}."
        yield Item("Vault", "Vault differs from the register", detail, oldest.noticed_at, "Remedy", url, urgent=True)
    if comparison.error:
        yield Item("Vault", "Vault could not be compared", comparison.error, comparison.finished_at, "Inspect", url)
