"""The shape of one data file."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from django.db.models import QuerySet

from evidence.pack.scope import Scope

Row = Mapping[str, Any]
Rows = Callable[[Scope], Iterable[Row]]

CHUNK = 1000


@dataclass(frozen=True)
class Table:
    name: str
    title: str
    about: str
    rows: Rows
    #: Nothing else of a row is written, so a new field of a model never reaches a pack by itself.
    columns: list[str]
    #: The columns that a one-tenant pack leaves out. With all of them here, it leaves out the file.
    private: list[str]
    #: The columns that the report prints. Without any, it only points to the file.
    printed: list[str]
    #: Whether the report prints the last rows and not the first, when there are too many.
    latest: bool

    def columns_in(self, scope: Scope) -> list[str]:
        return [column for column in self.columns if not (scope.tenant and column in self.private)]


def table(title: str, columns: str, *, whole_only: bool = False, latest: bool = False) -> Callable[[Rows], Table]:
    """Make a table of a function that gives rows. The function names the file, and its docstring describes it.

    In `columns`, a name followed by `*` is printed in the report, and one led by `-` is left out for one tenant.
    """

    def describe(rows: Rows) -> Table:
        marked = {word.strip("-*"): word for word in columns.split()}
        private = [name for name, word in marked.items() if whole_only or word.startswith("-")]
        printed = [name for name, word in marked.items() if word.endswith("*")]
        about = " ".join((rows.__doc__ or "").split())
        return Table(f"data/{rows.__name__}.csv", title, about, rows, list(marked), private, printed, latest)

    return describe


def streamed(rows: QuerySet[Any], **computed: Callable[[Any], Any]) -> Iterator[Row]:
    """Each instance as a row whose columns are its attributes, except for those in `computed`."""
    for instance in rows.iterator(chunk_size=CHUNK):
        yield _Attributes(instance, computed)


class _Attributes(dict[str, Any]):
    def __init__(self, instance: Any, computed: Mapping[str, Callable[[Any], Any]]) -> None:
        self._instance, self._computed = instance, computed

    def __missing__(self, column: str) -> Any:
        compute = self._computed.get(column)
        return compute(self._instance) if compute else getattr(self._instance, column)
