"""What the file may hold, and its reading into a table and other entries. Nothing here looks at the register."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlsplit

from django.conf import settings
from django.core.validators import URLValidator
from rest_framework import serializers
from rest_framework.settings import api_settings

from rotation.models import Schedule
from rotation.models.schedules import WEEKDAYS
from rotation.operations.schedules import TimingFields
from tenants.imports import cells
from tenants.imports.planning import MAX_PROBLEMS
from tenants.imports.sheets import MAX_ROWS
from tenants.imports.table import Row, Table
from tenants.models import CacheScope
from tenants.models.servers import PRICES
from tenants.operations.models import ModelInput
from tenants.operations.tenants import TenantInput
from tenants.terms import TERMS, Terms
from web.api import Input, reason_field

Path = tuple[str | int, ...]

#: As a tenant's `schedule`, it removes the tenant's own.
DEFAULT_SCHEDULE = "default"
DEFAULT_TERMS = Terms(name="", owner="", sensitivity="").values()
DEFAULT_RULE = Schedule().rule
#: Top-level fields that are not read: a place for anchors, and an editor's link to the schema.
IGNORED_PREFIXES = ("x-", "$schema")

_FREE_TEXT = {"name", "funder", "isolation_reason", "user_source", "group"}
#: Text in these is read as in a spreadsheet: `120k`, `1,250.50`, `Internal`, or one name in place of a list.
_READ_AS_CELLS = TERMS.keys() - _FREE_TEXT


@dataclass(frozen=True)
class Fault:
    path: Path
    message: str


class Entry(Input):
    """A field without a value counts as left out."""

    def to_internal_value(self, data: Any) -> Any:
        if not isinstance(data, Mapping):
            raise serializers.ValidationError(f"Give fields here, such as `{next(iter(self.fields))}: ...`.")
        given = {name: value for name, value in data.items() if value is not None or name not in self.fields}
        return super().to_internal_value(given)


class ScheduleEntry(Entry, TimingFields):
    def validate_empty_values(self, data: Any) -> tuple[bool, Any]:
        return (True, data) if data == DEFAULT_SCHEDULE else super().validate_empty_values(data)

    def to_internal_value(self, data: Any) -> Any:
        if isinstance(data, Mapping) and isinstance(days := data.get("window_days"), str | list):
            days = days.replace(",", " ").split() if isinstance(days, str) else days
            data = {**data, "window_days": [day.lower() if isinstance(day, str) else day for day in days]}
        rule = DEFAULT_RULE | super().to_internal_value(data)
        days = [day for day in WEEKDAYS if day in rule["window_days"]]
        return rule | {"cron": " ".join(rule["cron"].split()), "window_days": days}


class TenantEntry(Entry, TenantInput):
    keep_models = serializers.BooleanField(required=False, help_text="Removed models serve until the added ones do.")
    schedule = ScheduleEntry(
        required=False, help_text=f"Left out, it stays as it is. `{DEFAULT_SCHEDULE}` removes the tenant's own."
    )

    def to_internal_value(self, data: Any) -> Any:
        if not isinstance(data, Mapping):
            return super().to_internal_value(data)
        data, errors = dict(data), {}
        for name, text in data.items():
            if name in _READ_AS_CELLS and isinstance(text, str):
                try:
                    data[name] = _read_cell(name, text)
                except cells.BadCell as error:
                    errors[name] = [str(error).replace("This cell", "This value")]
        if errors:
            raise serializers.ValidationError(errors)
        return super().to_internal_value(data)


class PriceEntry(Entry):
    model = serializers.CharField(max_length=300, help_text="Its public name, or name@server.")

    def get_fields(self) -> dict[str, serializers.Field]:
        prices = {name: price for name, price in ModelInput().get_fields().items() if name in PRICES}
        for price in prices.values():
            price.required = not price.allow_null
        return super().get_fields() | prices


class RegisterInput(Entry):
    tenants = serializers.ListField(
        child=TenantEntry(), required=False, max_length=MAX_ROWS, help_text="A term that is left out has its default."
    )
    prices = serializers.ListField(
        child=PriceEntry(), required=False, max_length=MAX_ROWS, help_text="Other models keep their prices."
    )
    offboard = serializers.ListField(
        child=serializers.SlugField(max_length=50),
        required=False,
        max_length=MAX_ROWS,
        help_text="The slugs of tenants to end for good. A pending one is withdrawn.",
    )
    reason = reason_field("Kept in the change records.", optional=True)
    source_url = serializers.CharField(
        required=False,
        allow_blank=True,
        max_length=500,
        validators=[URLValidator(["http", "https"])],
        help_text="The commit. It goes into the change records, and signers get a link to it.",
    )

    def validate_source_url(self, url: str) -> str:
        if "@" in urlsplit(url).netloc:
            raise serializers.ValidationError("Leave out the user and password: tenants' owners can read this.")
        return url


@dataclass
class Document:
    """Entries are known by their place in their list, from 0. That is also the `number` of a tenant's row."""

    table: Table
    #: By row, a whole rule, or None for the default.
    schedules: dict[int, dict[str, Any] | None] = field(default_factory=dict)
    prices: dict[int, dict[str, Any]] = field(default_factory=dict)
    offboard: dict[int, str] = field(default_factory=dict)
    reason: str = ""
    source_url: str = ""
    lists_tenants: bool = False
    faults: list[Fault] = field(default_factory=list)


def read_document(data: Any) -> Document:
    """A faulty entry is left out and the others are read, so that one run finds the errors of all."""
    document = Document(Table({name: (index, name) for index, name in enumerate(TERMS)}, is_declarative=True))
    lists = {"tenants": TenantEntry(), "prices": PriceEntry(), "offboard": serializers.SlugField(max_length=50)}
    outline = RegisterInput()
    for name in lists:
        outline.fields[name] = serializers.ListField(required=False, max_length=MAX_ROWS)
    if isinstance(data, Mapping):
        data = {name: value for name, value in data.items() if not name.startswith(IGNORED_PREFIXES)}
    if (given := _validated(outline, data, (), document.faults)) is None:
        return document
    if not lists.keys() & given.keys():
        document.faults.append(Fault((), "There is no list of `tenants`, `prices` or `offboard`."))
    found: dict[str, dict[int, Any]] = {name: {} for name in lists}
    for name, entry in lists.items():
        for index, item in enumerate(given.get(name, ())):
            if len(document.faults) > MAX_PROBLEMS:
                break
            if (values := _validated(entry, item, (name, index), document.faults)) is not None:
                found[name][index] = values
    _add_tenants(document, found["tenants"])
    document.prices, document.offboard, document.lists_tenants = found["prices"], found["offboard"], "tenants" in given
    document.reason, document.source_url = given.get("reason", ""), given.get("source_url", "")
    return document


def _add_tenants(document: Document, entries: dict[int, dict[str, Any]]) -> None:
    seen = set()
    for index, entry in entries.items():
        if (slug := entry["slug"]) in seen:
            document.faults.append(Fault(("tenants", index, "slug"), f"“{slug}” is listed twice. Keep one entry."))
            continue
        seen.add(slug)
        implied = {"cache_scope": CacheScope.GROUP.value} if entry.get("group") else {}
        given = {name: entry[name] for name in TERMS if name in entry}
        lists = {name: tuple(sorted(value)) for name, value in given.items() if isinstance(value, list)}
        row = Row(index, slug, DEFAULT_TERMS | implied | given | lists)
        row.reason, row.keep_models = entry.get("reason", ""), entry.get("keep_models")
        document.table.rows.append(row)
        if "schedule" in entry:
            document.schedules[index] = None if entry["schedule"] == DEFAULT_SCHEDULE else entry["schedule"]


def _read_cell(name: str, text: str) -> Any:
    if name == "budget" and (currency := cells.currency(text).upper()) not in {"", settings.CURRENCY}:
        ours = f"are in {settings.CURRENCY}. Convert it" if settings.CURRENCY else "have no currency. Leave it out"
        raise cells.BadCell(f"This is in {currency}, but amounts here {ours}.")
    value = cells.read(name, text)
    return list(value) if isinstance(value, tuple) else value


def _validated(entry: serializers.Field, data: Any, path: Path, faults: list[Fault]) -> Any:
    try:
        return entry.run_validation(data)
    except serializers.ValidationError as error:
        faults += _flattened(error.detail, path)
        return None


def _flattened(detail: Any, path: Path) -> Iterator[Fault]:
    if isinstance(detail, Mapping):
        for name, inner in detail.items():
            yield from _flattened(inner, path if name == api_settings.NON_FIELD_ERRORS_KEY else (*path, name))
    else:
        # A message can quote its input, and half of a surrogate pair cannot be sent as UTF-8.
        yield Fault(path, " ".join(map(str, detail)).encode(errors="replace").decode())
