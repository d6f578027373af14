from typing import Any

from django.contrib.postgres import fields
from django.core.exceptions import ValidationError
from django.utils.text import Truncator


class ArrayField(fields.ArrayField):
    """Names the item that it refuses. Django gives only its position, in a list that has often been sorted since."""

    def clean(self, value: Any, model_instance: Any) -> Any:
        for item in self.to_python(value) or ():
            try:
                self.base_field.validate(item, model_instance)
                self.base_field.run_validators(item)
            except ValidationError as error:
                raise ValidationError(f"“{Truncator(item).chars(60)}”: {' '.join(error.messages)}") from None
        return super().clean(value, model_instance)

    def deconstruct(self) -> Any:
        """To migrations it is Django's own."""
        name, _, args, options = super().deconstruct()
        return name, "django.contrib.postgres.fields.ArrayField", args, options
