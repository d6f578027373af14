from django.db.models import Q

from tenants.models import Person, Role


def people_with(*roles: Role) -> list[Person]:
    held = Q(granted_roles__overlap=list(roles)) | Q(provider_roles__overlap=list(roles))
    return list(Person.objects.filter(held, is_active=True, is_automation=False))
