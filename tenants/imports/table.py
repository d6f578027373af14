"""A sheet to rows of values. Nothing here looks at the register."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from django.conf import settings
from openpyxl.utils import get_column_letter

from tenants.imports import cells
from tenants.imports.headings import SYNONYMS, close_match, heading_row, is_ambiguous, meanings, normalised, widest_row
from tenants.imports.sheets import BadFile, Cell, Problem, Sheet, check_rows, quoted
from tenants.models.register import ENDED, slug_from

#: These are exported for information. An import cannot set them.
READ_ONLY = ("status", "waiting_for_approval")


@dataclass
class Row:
    number: int
    slug: str = ""
    values: dict[str, Any] = field(default_factory=dict)
    #: The fields whose cells could not be read, and why.
    faults: dict[str, str] = field(default_factory=dict)
    #: The text of those cells. It is no error if it equals the stored value.
    unread: dict[str, str] = field(default_factory=dict)
    marked_ended: bool = False
    #: Its own, in place of the import's.
    reason: str = ""
    #: As `change_tenant` takes it.
    keep_models: bool | None = None


@dataclass
class Table:
    #: For each field, the index of its column and its heading as written.
    columns: dict[str, tuple[int, str]] = field(default_factory=dict)
    rows: list[Row] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    ignored_columns: list[str] = field(default_factory=list)
    #: One for each column of the sheet, imported or not.
    headings: list[str] = field(default_factory=list)
    heading_row: int = 0
    #: Whether each row holds all of a tenant's terms, and so replaces whatever waits for approval.
    is_declarative: bool = False
    #: Whether the sheet has no column of slugs, so that each is made from the row's name.
    derives_slugs: bool = False

    @property
    def fields_by_letter(self) -> dict[str, str]:
        in_order = sorted((index, name) for name, (index, _) in self.columns.items())
        return {get_column_letter(index + 1): name for index, name in in_order}

    def problem(self, row: int, name: str, message: str) -> Problem:
        if name not in self.columns:
            return Problem(message, row, None, name)
        index, heading = self.columns[name]
        return Problem(message, row, get_column_letter(index + 1), heading)


def read_table(sheet: Sheet, chosen: Mapping[str, str] | None = None, *, keep_models: bool = False) -> Table:
    """`chosen` gives columns their field by hand, or none. It names them by heading, or by letter as `D` or `$D`."""
    top = heading_row(sheet) or (None if chosen is None else widest_row(sheet))
    if top is None:
        raise BadFile(
            "No row of headings was found. The list needs one above the tenants, such as: slug, name, owner, "
            "sensitivity, models. In a CSV file, separate the columns with commas, semicolons, tabs or bars."
        )
    headings = [" ".join(cell.split())[:100] if isinstance(cell, str) else "" for cell in sheet.rows[top]]
    body = {number: row for number, row in sheet.rows.items() if number > top}
    check_rows(len(body))
    width = len(headings) if sheet.separator else max([len(headings), *map(len, body.values())])
    table = Table(notes=list(sheet.notes), headings=headings + [""] * (width - len(headings)), heading_row=top)
    by_hand = _by_index(chosen or {}, table.headings)
    _assign_columns(table, by_hand, body)
    _report_unread_columns(table, by_hand, body)
    if table.problems:
        return table

    key_index = (table.columns.get("slug") or table.columns["name"])[0]
    # Some programs end every line with a separator. A line with more cells than the others has a stray one.
    usual_width = max(len(headings), min(map(len, body.values())) if len(body) > 1 else 0)
    repeated, totals = [], []
    for number, row in body.items():
        if _repeats(row, headings, key_index):
            repeated.append(number)
        elif _is_total(table, row):
            totals.append(number)
        elif sheet.separator and (len(row) > usual_width or any(map(_is_filled, row[len(headings) :]))):
            message = (
                f"This row has {len(row)} cells, but there are {len(headings)} headings. Put quotation marks around "
                f"a value that holds a {quoted(sheet.separator)}."
            )
            table.problems.append(Problem(message, number, get_column_letter(len(headings) + 1)))
        else:
            # A line of text that ends early says nothing of its last columns. In a workbook they are empty.
            table.rows.append(_read_row(table, number, row if sheet.separator else row + [""] * len(headings)))
    _check_currencies(table, body)
    _note_rows(table, "Skipped above the headings", [number for number in sheet.rows if number < top])
    _note_rows(table, "Skipped as repeated headings", repeated)
    _note_rows(table, "Skipped as totals", totals)
    _note_rows(table, "Hidden in the sheet, but read like the others", sorted(sheet.hidden_rows & body.keys()))
    if hidden := [quoted(heading) for index, heading in table.columns.values() if index in sheet.hidden_columns]:
        table.notes.append(f"Hidden in the sheet, but read like the other columns: {', '.join(hidden)}.")
    for each in table.rows:
        each.keep_models = keep_models or None
    return table


def _by_index(chosen: Mapping[str, str], headings: list[str]) -> dict[int, str]:
    letters = [get_column_letter(index + 1) for index in range(len(headings))]
    found: dict[int, str] = {}
    for column, name in chosen.items():
        indexes = [index for index, heading in enumerate(headings) if heading.casefold() == column.casefold()]
        if not indexes or re.fullmatch(r"\$[A-Z]+", column):
            indexes = [index for index, letter in enumerate(letters) if letter == column.removeprefix("$").upper()]
        if len(indexes) != 1:
            how_many = "Several columns are" if indexes else "No column is"
            raise BadFile(f"{how_many} called {quoted(column)}. Give its letter, from A to {letters[-1]}.")
        if name and name not in SYNONYMS:
            raise BadFile(f"There is no field {quoted(name)}. The fields are: {', '.join(SYNONYMS)}.")
        if found.setdefault(indexes[0], name) != name:
            raise BadFile(f"Column {letters[indexes[0]]} is given two fields. Give it one.")
    return found


def _assign_columns(table: Table, by_hand: dict[int, str], body: dict[int, list[Cell]]) -> None:
    """What was chosen by hand comes first, then clear headings, then vague ones such as "Owner" and "Email"."""

    def rank(index: int) -> tuple[bool, bool, bool]:
        is_vague = is_ambiguous(table.headings[index])
        has_address = is_vague and any("@" in str(row[index : index + 1]) for row in body.values())
        return index not in by_hand, is_vague, not has_address

    for index in sorted(range(len(table.headings)), key=rank):
        heading = table.headings[index]
        if index in by_hand:
            names = [by_hand[index]] if by_hand[index] else []
        else:
            names = [name for name in meanings(heading) if name not in by_hand.values()]
        if free := [name for name in names if name not in table.columns]:
            table.columns[free[0]] = (index, heading)
        elif names:
            other, other_heading = table.columns[names[0]]
            if index in by_hand or not is_ambiguous(heading) or normalised(heading) == normalised(other_heading):
                message = f"This column and column {get_column_letter(other + 1)} both mean {names[0]}. Keep one."
                table.problems.append(Problem(message, table.heading_row, get_column_letter(index + 1), heading))
    if table.columns.keys().isdisjoint({"slug", "name"}):
        message = "There is no column “slug” or “name”. Map or add one, to say which tenant each row is."
        table.problems.append(Problem(message, table.heading_row, None, "slug"))
    elif "slug" not in table.columns:
        table.derives_slugs = True
        table.notes.append("There is no column “slug”, so slugs are made from the names. They cannot be changed later.")


def _report_unread_columns(table: Table, by_hand: dict[int, str], body: dict[int, list[Cell]]) -> None:
    """A column that was probably meant to be read is an error: skipping "rmp" would leave a tenant without a limit."""
    read = {index for index, _ in table.columns.values()}
    absent = SYNONYMS.keys() - table.columns.keys() - set(READ_ONLY)
    for index, heading in enumerate(table.headings):
        letter = get_column_letter(index + 1)
        if index in read:
            continue
        if heading and index not in by_hand and (meant := close_match(heading, absent)):
            message = (
                f"This heading is close to “{meant}”. If the column holds that, in the same unit, map or name it so. "
                "Otherwise map it to nothing."
            )
            table.problems.append(Problem(message, table.heading_row, letter, heading))
        elif heading or any(_is_filled(row[index]) for row in body.values() if index < len(row)):
            table.ignored_columns.append(heading or f"column {letter}")
    if table.ignored_columns:
        table.notes.append(f"Not imported, as it maps to no field: {', '.join(map(quoted, table.ignored_columns))}.")
    if shown := [quoted(table.columns[name][1]) for name in READ_ONLY if name in table.columns]:
        table.notes.append(f"Not imported, as it is read-only: {', '.join(shown)}.")


def _is_filled(cell: Cell) -> bool:
    return bool(cell.strip() if isinstance(cell, str) else cell)


def _repeats(row: list[Cell], headings: list[str], key_index: int) -> bool:
    def same(index: int) -> bool:
        return index < len(row) and normalised(str(row[index])) == normalised(headings[index])

    return same(key_index) and all(same(index) for index, heading in enumerate(headings) if heading)


def _is_total(table: Table, row: list[Cell]) -> bool:
    """A tenant could be called "total", but would have an owner."""
    if "owner" not in table.columns or any(map(_is_filled, row[table.columns["owner"][0] :][:1])):
        return False
    return normalised(str(next(filter(_is_filled, row), ""))) in {"total", "totals", "subtotal", "grandtotal", "sum"}


def _read_row(table: Table, number: int, given: list[Cell]) -> Row:
    row = Row(number)
    for name, (index, _) in table.columns.items():
        if index >= len(given):
            continue
        if name == "status":
            row.marked_ended = str(given[index]).strip().lower() in ENDED
        elif name not in READ_ONLY:
            try:
                row.values[name] = cells.read(name, given[index])
            except cells.BadCell as error:
                row.faults[name] = str(error)
                if isinstance(text := given[index], str) and name != "slug":
                    row.unread[name] = text
    row.slug = slug_from(row.values.get("name", "")) if table.derives_slugs else row.values.pop("slug", "")
    return row


def _check_currencies(table: Table, body: dict[int, list[Cell]]) -> None:
    if "budget" not in table.columns:
        return
    index, heading = table.columns["budget"]
    first = in_heading = cells.currency(heading.partition("(")[2])
    for row in table.rows:
        found = cells.currency(body[row.number][index]) if row.values.get("budget") else ""
        first = first or found
        if settings.CURRENCY and row.values.get("budget") and (named := (found or in_heading).upper()):
            if named != settings.CURRENCY:
                row.faults["budget"] = f"This is in {named}, but amounts here are in {settings.CURRENCY}. Convert it."
        elif found and found != first:
            row.faults["budget"] = f"This is in {found.upper()}, and others in {first.upper()}. Use one currency."


def _note_rows(table: Table, what: str, numbers: list[int]) -> None:
    if numbers:
        more = f" and {len(numbers) - 10:,} more" if len(numbers) > 10 else ""
        table.notes.append(f"{what}: row{'s' * (len(numbers) > 1)} {', '.join(map(str, numbers[:10]))}{more}.")
