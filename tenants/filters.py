import django_filters
from django.db.models import Q, QuerySet

from tenants.models import Isolation, Person, Sensitivity, Status, Tenant


class TenantFilter(django_filters.FilterSet):
    q = django_filters.CharFilter(label="Search", method="search", max_length=200)
    status = django_filters.ChoiceFilter(choices=Status.choices, label="Status", empty_label="Any")
    sensitivity = django_filters.ChoiceFilter(choices=Sensitivity.choices, label="Sensitivity", empty_label="Any")
    isolation = django_filters.ChoiceFilter(choices=Isolation.choices, label="Isolation", empty_label="Any")
    sort = django_filters.ChoiceFilter(
        label="Sort by",
        method="order",
        empty_label="Slug",
        choices=[
            ("name", "Name"),
            ("-name", "Name, descending"),
            ("status", "Status"),
            ("sensitivity", "Sensitivity"),
            ("-status_since", "Latest change of status"),
        ],
    )

    def search(self, tenants: QuerySet[Tenant], name: str, text: str) -> QuerySet[Tenant]:
        # Slugs and addresses are stored in lower case, and changing the case of every row is most of the cost.
        owners = Person.objects.filter(email__contains=text.lower())
        named = Q(slug__contains=text.lower()) | Q(name__icontains=text) | Q(funder__icontains=text)
        return tenants.filter(named | Q(owner__in=owners))

    def order(self, tenants: QuerySet[Tenant], name: str, field: str) -> QuerySet[Tenant]:
        return tenants.order_by(field, "slug")
