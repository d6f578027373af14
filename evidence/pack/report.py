"""The report. It is made of the very rows that the data files hold, and keeps only a bounded few of them."""

from collections import Counter, deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from django.conf import settings
from django.template.loader import render_to_string
from django.utils import timezone
from django.utils.text import Truncator, capfirst

from evidence.manifest import DISCLAIMER, FORMAT, File
from evidence.pack import history, load_tests, state
from evidence.pack.gaps import SEVERITIES, Gap, gaps
from evidence.pack.scope import Scope
from evidence.pack.table import Row, Table
from web.templatetags.display import badge, plain, when, words

NAME = "report.html"
FIRST_ROWS, LATEST_ROWS, GAPS_OF_A_KIND = 100, 15, 12
LONGEST_TEXT = 300

CHAPTERS = {
    "Tenants and decisions": (state.register, state.isolation_decisions, history.approvals, history.requests),
    "What was measured": (
        *(state.servers, state.endpoints, state.routes),
        *(history.exceptions, history.check_runs, history.check_results),
        *(load_tests.load_tests, load_tests.load_test_results),
    ),
    "What people stated": (state.statements_required, history.statements, history.release_reviews),
    "Who has access": (state.access_roles, state.duties, state.access_members, state.access_keys, state.access_tokens),
    "Salts": (history.rotations, history.emergencies),
    "Config and changes": (
        *(state.replicas, history.config_versions, history.config_entries),
        *(history.changes, history.checkpoints),
    ),
}

_BADGED = ("status", "state", "outcome", "verdict")
_TERMS = ("action", "cache_scope", "capacity", "check", "isolation", "kind", "method", "role", "sensitivity", "trigger")
_TONES = {"missing": "warn", "expired": "bad", "open": "warn", "fault": "bad", "unproven": "warn", "note": "plain"}
_TONES |= {"missed": "bad", "unclear": "warn", "met": "good"}


class Excerpt:
    """What the report keeps of one table as its rows stream by."""

    def __init__(self, table: Table, columns: list[str]) -> None:
        self.table, self.columns, self.count = table, columns, 0
        self.printed = [column for column in table.printed if column in columns]
        self.kept: deque[Row] = deque(maxlen=LATEST_ROWS if table.latest else FIRST_ROWS)
        self._tallied = next((column for column in _BADGED if column in columns), None)
        self._tally: Counter[str] = Counter()

    def add(self, row: Row) -> None:
        self.count += 1
        if self._tallied:
            self._tally[row[self._tallied]] += 1
        if self.table.latest or self.count <= FIRST_ROWS:
            self.kept.append(row)

    @property
    def tally(self) -> dict[str, int]:
        return dict(self._tally.most_common())

    @property
    def headings(self) -> list[str]:
        return [words(column.removeprefix("is_")).capitalize().replace("Vllm", "vLLM") for column in self.printed]

    @property
    def lines(self) -> Iterator[list[Any]]:
        return ([_shown(column, row[column]) for column in self.printed] for row in self.kept)


@dataclass
class GapGroup:
    severity: str
    title: str
    count: int = 0
    rows: list[Row] = field(default_factory=list)

    @property
    def tone(self) -> str:
        return _TONES[self.severity]

    @property
    def unlisted(self) -> int:
        return self.count - len(self.rows)


class GapExcerpt(Excerpt):
    """Keeps some of every kind, so that a thousand of one cannot push a graver one off the page."""

    def __init__(self) -> None:
        super().__init__(gaps, gaps.columns)
        self._groups = {gap.value[1]: GapGroup(*gap.value) for gap in Gap}

    def add(self, row: Row) -> None:
        self.count += 1
        group = self._groups[row["gap"]]
        group.count += 1
        if group.count <= GAPS_OF_A_KIND:
            group.rows.append(row)

    @property
    def groups(self) -> list[GapGroup]:
        return [group for group in self._groups.values() if group.count]

    @property
    def tally(self) -> dict[str, int]:
        return {grade: sum(group.count for group in self.groups if group.severity == grade) for grade in SEVERITIES}


class Digest:
    def __init__(self, scope: Scope) -> None:
        self.scope, self.gaps = scope, GapExcerpt()
        self.excerpts: dict[str, Excerpt] = {gaps.name: self.gaps}
        for table in (table for tables in CHAPTERS.values() for table in tables):
            if columns := table.columns_in(scope):
                self.excerpts[table.name] = Excerpt(table, columns)

    def render(self, files: list[File]) -> str:
        found = self.excerpts
        context = {
            "scope": self.scope,
            "pack": self.scope.pack,
            "portal": settings.PORTAL_URL,
            "zone": timezone.get_current_timezone_name(),
            "format": FORMAT,
            "disclaimer": DISCLAIMER,
            "gaps": self.gaps,
            "is_simulated": any(panel.server.simulated for panel in self.scope.panels),
            "figures": [
                found[table.name]
                for table in (state.register, history.check_results, state.statements_required, history.rotations)
            ],
            "chapters": {
                title: [found[table.name] for table in tables if table.name in found]
                for title, tables in CHAPTERS.items()
            },
            "files": files,
        }
        return render_to_string("evidence/report.html", context)


def _shown(column: str, value: Any) -> Any:
    if isinstance(value, datetime):
        return when(value)
    if column in _BADGED:
        return badge(value, _TONES.get(value, ""))
    if column in _TERMS and value:
        return capfirst(words(value))
    if isinstance(value, dict):
        value = [f"{name}: {item}" for name, item in value.items()]
    return Truncator(plain(value)).chars(LONGEST_TEXT)
