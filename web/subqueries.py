from collections.abc import Iterable
from typing import Any

from django.db.models import BooleanField, F, Func, Q, QuerySet
from django.db.models.expressions import RawSQL

MAX_INLINED = 100


def among(field: str, values: Iterable[Any]) -> Q:
    """A filter like `field__in`, but with one parameter, which is several times quicker for thousands of values."""
    if not (values := list(values)):
        return Q(pk__in=[])
    array = RawSQL("%s", [values])
    return Q(Func(F(field), array, template="(%(expressions)s)", arg_joiner=" = ANY", output_field=BooleanField()))


def inlined(values: QuerySet[Any, Any]) -> Iterable[Any]:
    """For an `__in` lookup: the values of a flat `values_list` if they are few, and otherwise the subquery.

    PostgreSQL plans best with the values in hand, and can use no index for an OR that holds a subquery. But sending
    thousands of them costs more than that.
    """
    first = list(values[: MAX_INLINED + 1])
    return first if len(first) <= MAX_INLINED else values
