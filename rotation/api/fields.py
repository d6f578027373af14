from typing import Any

from rest_framework import serializers

from tenants.models import Tenant
from tenants.models.register import APPROVED


class Named(serializers.SlugRelatedField):
    """DRF hands the value to the database unchecked, where a NUL would be a server error."""

    def to_internal_value(self, data: Any) -> Any:
        return super().to_internal_value(serializers.SlugField(max_length=50).run_validation(data))


class TenantSlug(Named):
    def __init__(self, **options: Any) -> None:
        approved = Tenant.objects.filter(status__in=APPROVED)
        errors: dict[str, Any] = {"does_not_exist": "No approved tenant has that slug."}
        super().__init__(slug_field="slug", queryset=approved, error_messages=errors, **options)
