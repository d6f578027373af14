from django.db.models import Exists, OuterRef, Q, QuerySet
from django.utils import timezone

from rotation.models import KeyDelivery
from rotation.queries.schedules import current_freezes
from tenants.models import Person
from tenants.models.register import APPROVED

#: A revoked key is not replaced until a person asks: whoever stole it may be able to read the path.
_GOES_ON = Q(requested=True) | Q(key__revoked_at=None)


def in_use() -> QuerySet[KeyDelivery]:
    return KeyDelivery.objects.filter(stopped_at=None, tenant__status__in=APPROVED).select_related("tenant", "key")


def deliveries_for(viewer: Person) -> QuerySet[KeyDelivery]:
    return in_use() if viewer.sees_all else in_use().filter(tenant__slug__in=viewer.tenant_slugs)


def planned_for(viewer: Person) -> QuerySet[KeyDelivery]:
    return deliveries_for(viewer).filter(_GOES_ON)


def held_up_for(viewer: Person) -> QuerySet[KeyDelivery]:
    return deliveries_for(viewer).filter(~_GOES_ON | Q(failures__gt=1))


def due() -> QuerySet[KeyDelivery]:
    """A change freeze holds back the scheduled ones alone. A key that was replaced by hand is about to end."""
    now = timezone.now()
    frozen = current_freezes().filter(Q(tenant=None) | Q(tenant=OuterRef("tenant")), starts_at__lte=now)
    wanted = Q(requested=True) | Q(key__expires_at__isnull=False) | Q(~Exists(frozen), due_at__lte=now)
    return in_use().filter(_GOES_ON, wanted, tenant__status="live")
