import django_filters
from django.db.models import Q, QuerySet

from tenants.models import Isolation, Person, Role, Sensitivity, Status, Tenant
from tenants.queries.people import STATES, holding


class TenantFilter(django_filters.FilterSet):
    q = django_filters.CharFilter(label="Search", method="search", max_length=200)
    status = django_filters.ChoiceFilter(choices=Status.choices, label="Status")
    sensitivity = django_filters.ChoiceFilter(choices=Sensitivity.choices, label="Sensitivity")
    isolation = django_filters.ChoiceFilter(choices=Isolation.choices, label="Isolation")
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


class PersonFilter(django_filters.FilterSet):
    q = django_filters.CharFilter(label="Search", method="search", max_length=200)
    role = django_filters.ChoiceFilter(label="Role", choices=Role.choices, method="with_role")
    state = django_filters.ChoiceFilter(
        label="State", choices=[(state, state.replace("_", " ").capitalize()) for state in STATES], method="in_state"
    )
    kind = django_filters.ChoiceFilter(
        label="Kind", choices=[("person", "People"), ("automation", "Automation")], method="of_kind"
    )

    def search(self, people: QuerySet[Person], name: str, text: str) -> QuerySet[Person]:
        return people.filter(Q(email__icontains=text) | Q(name__icontains=text))

    def with_role(self, people: QuerySet[Person], name: str, role: str) -> QuerySet[Person]:
        return people.filter(holding(role), is_active=True)

    def in_state(self, people: QuerySet[Person], name: str, state: str) -> QuerySet[Person]:
        return people.filter(STATES[state])

    def of_kind(self, people: QuerySet[Person], name: str, kind: str) -> QuerySet[Person]:
        return people.filter(is_automation=kind == "automation")
