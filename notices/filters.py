import django_filters
from django.db.models import Exists, OuterRef, QuerySet

from notices.models import TOPICS, Delivery, Notice


class NoticeFilter(django_filters.FilterSet):
    topic = django_filters.ChoiceFilter(choices=list(TOPICS.items()), lookup_expr="startswith", label="Topic")
    tenant = django_filters.CharFilter("tenant__slug", label="Tenant slug", max_length=100)
    status = django_filters.ChoiceFilter(choices=Delivery.Status.choices, method="delivered_as", label="Delivery")

    def delivered_as(self, notices: QuerySet[Notice], name: str, status: str) -> QuerySet[Notice]:
        deliveries = Delivery.objects.filter(notice=OuterRef("pk"), status=status)
        viewer = self.request.user
        return notices.filter(Exists(deliveries if viewer.sees_all else deliveries.filter(person=viewer)))
