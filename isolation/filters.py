import django_filters

from isolation.models import CheckRun, Result, Trigger
from isolation.models.runs import CHECKS, OUTCOMES


class RunFilter(django_filters.FilterSet):
    status = django_filters.ChoiceFilter(choices=CheckRun.Status.choices, empty_label="Any", label="Status")
    trigger = django_filters.ChoiceFilter(choices=Trigger.choices, empty_label="Any", label="Why")
    server = django_filters.CharFilter("vllm_versions", "has_key", label="Server")

    class Meta:
        model = CheckRun
        fields = ()


class ResultFilter(django_filters.FilterSet):
    outcome = django_filters.ChoiceFilter(choices=OUTCOMES, empty_label="Any", label="Outcome")
    check = django_filters.ChoiceFilter("kind", choices=CHECKS, empty_label="Any", label="Check")
    tenant = django_filters.CharFilter("tenant__slug", label="Tenant")

    class Meta:
        model = Result
        fields = ()


class LoadTestFilter(django_filters.FilterSet):
    status = django_filters.ChoiceFilter(choices=CheckRun.Status.choices, empty_label="Any", label="Status")
    server = django_filters.CharFilter("server__name", label="Server")
