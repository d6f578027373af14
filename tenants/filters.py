import django_filters
from django import forms
from django.db.models import Exists, OuterRef, QuerySet

from tenants.models import Isolation, Person, Role, Sensitivity, ServedModel, Status, Tenant
from tenants.models.register import SENSITIVITY_RANK
from tenants.queries.names import people_matching, tenants_matching
from tenants.queries.people import STATES, holding
from tenants.queries.register import models_for


class TenantFilter(django_filters.FilterSet):
    q = django_filters.CharFilter(label="Search", method="search", max_length=200)
    status = django_filters.ChoiceFilter(choices=Status.choices, label="Status")
    sensitivity = django_filters.ChoiceFilter(choices=Sensitivity.choices, label="Sensitivity")
    isolation = django_filters.ChoiceFilter(choices=Isolation.choices, label="Isolation")
    model = django_filters.CharFilter(label="Model", method="using", max_length=200)
    server = django_filters.CharFilter(label="Server", method="using", max_length=50)
    owner = django_filters.CharFilter(
        label="Owner", method="owned_by", max_length=254, widget=forms.TextInput({"placeholder": "Address"})
    )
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
        return tenants.filter(tenants_matching(text))

    def using(self, tenants: QuerySet[Tenant], name: str, value: str) -> QuerySet[Tenant]:
        """Given both a model and a server, it is that model on that server."""
        given = self.form.cleaned_data
        wanted = {"name": given.get("model"), "server__name": given.get("server")}
        used = ServedModel.objects.filter(tenants=OuterRef("pk"), **{key: text for key, text in wanted.items() if text})
        return tenants.filter(Exists(used))

    def owned_by(self, tenants: QuerySet[Tenant], name: str, address: str) -> QuerySet[Tenant]:
        """A whole address, or the start of one."""
        return tenants.filter(**{"owner__email" if "@" in address else "owner__email__startswith": address.lower()})

    def offer_choices(self, viewer: Person) -> None:
        """For the page, which lists only the models and servers that the viewer may know of."""
        known = list(models_for(viewer).values_list("name", "server__name"))
        for column, name in enumerate(("model", "server")):
            values = sorted({row[column] for row in known} | {self.data.get(name, "")} - {""})
            self.form.fields[name].widget = forms.Select(choices=[("", "Any"), *zip(values, values, strict=True)])

    def order(self, tenants: QuerySet[Tenant], name: str, field: str) -> QuerySet[Tenant]:
        if field == "sensitivity":
            return tenants.annotate(rank=SENSITIVITY_RANK).order_by("rank", "slug")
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
        return people.filter(people_matching(text))

    def with_role(self, people: QuerySet[Person], name: str, role: str) -> QuerySet[Person]:
        return people.filter(holding(role), is_active=True)

    def in_state(self, people: QuerySet[Person], name: str, state: str) -> QuerySet[Person]:
        return people.filter(STATES[state])

    def of_kind(self, people: QuerySet[Person], name: str, kind: str) -> QuerySet[Person]:
        return people.filter(is_automation=kind == "automation")
