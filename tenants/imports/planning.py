"""What importing a table would do. It writes nothing and takes no lock. A preview and a real run share it."""

import hashlib
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property
from typing import Any

import msgspec
from django.core.exceptions import ValidationError

from audit.actors import Actor, require
from tenants import permissions
from tenants.actions.drafting import draft
from tenants.actions.requests import RESERVED_SLUGS
from tenants.imports import cells
from tenants.imports.sheets import Problem, quoted
from tenants.imports.stored import StoredTenant, stored
from tenants.imports.table import Row, Table
from tenants.models import RequestBatch, Status, Tenant
from tenants.models.register import APPROVED, ENDED
from tenants.queries.policy import PolicyFacts, unknown_slugs
from tenants.terms import Terms, more_sensitive, narrowed, public_name
from web.spreadsheets import as_text

MAX_PROBLEMS = 500
#: Each of these is a config version of its own, made while every other writer waits.
MAX_APPROVED_CHANGES = 250
MAX_MEMBERSHIPS = 100_000

REQUIRED = ("name", "owner", "sensitivity")
#: These cannot be empty, so an empty cell keeps the present value, or gives a new tenant the default.
_NEVER_EMPTY = (*REQUIRED, "isolation", "cache_scope")
#: The first of each pair decides what the second means, so a change to one is read together with the other.
_PAIRS = ({"cache_scope", "group"}, {"isolation", "models"})
_BLANK = Terms(name="", owner="", sensitivity="")


class Outcome(StrEnum):
    CREATED = "created"
    CHANGED = "changed"
    UNCHANGED = "unchanged"
    SKIPPED = "skipped"


@dataclass
class Step:
    """What happens for one row. `at_once` and `waiting` hold `before` and `after`, as a change record does."""

    row: int
    slug: str
    outcome: Outcome
    tenant: StoredTenant | None = None
    wanted: Terms = _BLANK
    at_once: dict[str, Any] = field(default_factory=dict)
    waiting: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    @property
    def writes(self) -> bool:
        return self.outcome in (Outcome.CREATED, Outcome.CHANGED)

    @property
    def is_approved(self) -> bool:
        return self.tenant is not None and self.tenant.status in APPROVED

    @property
    def needs_signatures(self) -> bool:
        """Whether the tenant has an open request afterwards."""
        if not (self.tenant and self.writes):
            return bool(self.tenant.waiting if self.tenant else self.waiting)
        return bool(self.waiting) or self.tenant.under_review or more_sensitive(self.wanted, than=self.tenant.terms)


@dataclass
class ImportPlan:
    table: Table
    facts: PolicyFacts = field(default_factory=PolicyFacts)
    steps: list[Step] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    #: The requests that carrying it out has filed.
    filed: RequestBatch | None = None

    @property
    def writes(self) -> bool:
        return any(step.writes for step in self.steps)

    @cached_property
    def counts(self) -> dict[str, int]:
        counted = Counter(step.outcome for step in self.steps)
        return {outcome.value: counted[outcome] for outcome in Outcome}

    @property
    def summary(self) -> str:
        return ", ".join(f"{count:,} {outcome}" for outcome, count in self.counts.items() if count) or "no rows"

    @cached_property
    def digest(self) -> str:
        """Equal for two plans exactly when they would write the same."""
        steps = [(step.slug, step.wanted, step.at_once, step.waiting, step.notes) for step in self.steps if step.writes]
        return hashlib.sha256(msgspec.json.encode(steps, order="sorted")).hexdigest()


def plan_import(table: Table, *, actor: Actor) -> ImportPlan:
    require(actor, permissions.can_operate)
    plan = ImportPlan(table, problems=list(table.problems))
    planner = _Planner(plan, actor)
    for row in table.rows:
        if len(plan.problems) > MAX_PROBLEMS:
            break
        planner.add(row)
    _note_unknown_slugs(plan.steps)
    plan.problems += _limit_problems([step for step in plan.steps if step.writes])
    plan.problems.sort(key=lambda problem: (problem.row or 0, (problem.column or "ZZZ").rjust(3)))
    return plan


def _note_unknown_slugs(steps: list[Step]) -> None:
    named = {slug for step in steps for slug in step.wanted.never_share}
    unknown = unknown_slugs(named - {step.slug for step in steps})
    for step in steps:
        if slugs := ", ".join(sorted(unknown.intersection(step.wanted.never_share))):
            step.notes.append(f"Its never-share list names {slugs}, and no tenant has such a slug.")


def _limit_problems(steps: list[Step]) -> list[Problem]:
    found = []
    if (count := sum(step.is_approved for step in steps)) > MAX_APPROVED_CHANGES:
        found.append(f"The file changes {count:,} approved tenants, and one import can change {MAX_APPROVED_CHANGES}.")
    if (count := sum(len(step.wanted.members) for step in steps)) > MAX_MEMBERSHIPS:
        found.append(f"The file names {count:,} members, and one import can enter {MAX_MEMBERSHIPS:,}.")
    return [Problem(f"{text} Split it, and import each part.") for text in found]


class _Planner:
    def __init__(self, plan: ImportPlan, actor: Actor) -> None:
        self.plan, self.actor, self.facts = plan, actor, plan.facts
        slugs = [row.slug for row in plan.table.rows]
        self.existing = {tenant.slug: tenant for tenant in stored(Tenant.objects.filter(slug__in=slugs))}
        named = Tenant.objects.exclude(status__in=ENDED).values_list("name", "slug") if plan.table.derives_slugs else ()
        self.slugs_by_name = {name.casefold(): slug for name, slug in named}
        self.first_rows: dict[str, int] = {}
        self.missing_columns: set[str] = set()
        self.spellings: dict[str, set[str]] = {}
        for model in self.facts.models.values():
            for text in model.name, model.reference:
                self.spellings.setdefault(text.lower(), set()).add(text)

    def add(self, row: Row) -> None:
        faults = dict(row.faults)
        if self.plan.table.derives_slugs:
            if fault := faults.get("name") or self._derived_slug_fault(row):
                self.plan.problems.append(self.plan.table.problem(row.number, "name", fault))
                return
        elif not row.slug:
            faults.setdefault("slug", "The slug is empty. Give every tenant one, or delete the row.")
        elif (first := self.first_rows.setdefault(row.slug, row.number)) != row.number:
            faults["slug"] = f"{quoted(row.slug)} is also in row {first}. Keep one row for each tenant."
        elif row.slug in RESERVED_SLUGS:
            faults["slug"] = f"{quoted(row.slug)} is reserved for the portal's own URLs. Choose another slug."
        values = {name: value for name, value in row.values.items() if value or name not in _NEVER_EMPTY}
        if "models" in values:
            values["models"] = tuple(map(self._canonical_model, values["models"]))
        tenant = self.existing.get(row.slug)
        try:
            step = self._change(row, tenant, values, faults) if tenant else self._create(row, values, faults)
        except ValidationError as error:
            # If one of these is unreadable, the rules' errors for the other fields may be misleading.
            if faults.keys().isdisjoint({"isolation", "cache_scope", "group"}):
                faults = {name: " ".join(messages) for name, messages in error.message_dict.items()} | faults
        else:
            if not faults:
                self.plan.steps.append(step)
        self.plan.problems += [self.plan.table.problem(row.number, name, text) for name, text in faults.items() if text]

    def _derived_slug_fault(self, row: Row) -> str:
        """Nobody chose this slug, so it must neither lead to a tenant of another name nor enter a tenant twice."""
        name, holder = row.values.get("name", ""), self.existing.get(row.slug)
        if not name:
            return "The name is empty. Give every tenant one, or delete the row."
        gives = f"This name gives the slug {quoted(row.slug)}"
        if not any(map(str.isalpha, row.slug)):
            fault = "This name has no Latin letter to make a slug from"
        elif (first := self.first_rows.setdefault(row.slug, row.number)) != row.number:
            fault = f"{gives}, as does the one in row {first}"
        elif row.slug in RESERVED_SLUGS:
            fault = f"{gives}, which is reserved for the portal's own URLs"
        elif holder and holder.terms.name.casefold() != name.casefold():
            fault = f"{gives}, which belongs to {quoted(holder.terms.name)}"
        elif not holder and (slug := self.slugs_by_name.get(name.casefold())):
            fault = f"{gives}, but a tenant of this name exists as {quoted(slug)}"
        else:
            return ""
        return f"{fault}. Add a column “slug”, or change the name."

    def _canonical_model(self, model: str) -> str:
        """As the server spells it, unless two models differ only in case."""
        spellings = self.spellings.get(model.lower(), set())
        return next(iter(spellings)) if len(spellings) == 1 else model

    def _create(self, row: Row, values: dict[str, Any], faults: dict[str, str]) -> Step:
        if row.marked_ended:
            return Step(row.number, row.slug, Outcome.SKIPPED, notes=["Its status says that it has ended."])
        for name in REQUIRED:
            if name not in self.plan.table.columns:
                # Reported once, or the same error would fill the list.
                faults[name] = "" if name in self.missing_columns else f"A new tenant needs a column “{name}”. Add it."
                self.missing_columns.add(name)
            elif name not in values:
                faults.setdefault(name, f"A new tenant needs its {name}. Fill in this cell.")
        given = dict.fromkeys(REQUIRED, "") | values
        wanted = draft(Tenant(slug=row.slug), given, actor=self.actor, facts=self.facts)
        waiting = {"before": {}, "after": _BLANK.changes_to(wanted)["after"]}
        notes = [] if wanted.models else ["It has no models, so it can use none."]
        return Step(row.number, row.slug, Outcome.CREATED, wanted=wanted, waiting=waiting, notes=notes)

    def _change(self, row: Row, tenant: StoredTenant, values: dict[str, Any], faults: dict[str, str]) -> Step:
        """A cell that matches either the current or the requested value changes nothing.

        So importing an export, or the same file again, never withdraws a request or voids its signatures. A
        declarative row is compared with the requested terms alone, so the current ones take the request back.
        """
        base, step = tenant.waiting or tenant.terms, Step(row.number, row.slug, Outcome.UNCHANGED, tenant)
        for name, text in row.unread.items():
            if isinstance(held := getattr(tenant.terms, name), str | tuple) and text == cells.write(held):
                del faults[name]
        if self.plan.table.is_declarative:
            values = values | {"models": _held_references(values, tenant.terms, base)}
            asked = unlike_base = {name for name, value in values.items() if value != getattr(base, name)}
        else:
            unlike_base = {name for name, value in values.items() if not _cell_matches(name, value, base)}
            asked = {name for name in unlike_base if not _cell_matches(name, values[name], tenant.terms)}
        if tenant.status in ENDED:
            for name in asked:
                faults[name] = f"{row.slug} is {tenant.status}, so it cannot be changed, nor its slug used again."
            return step
        asked |= {name for pair in _PAIRS if pair & asked for name in pair & values.keys()}
        if kept := sorted(unlike_base - asked):
            step.notes.append(f"The change to {', '.join(kept)} that waits for approval stays as it is.")
        if not asked or "slug" in faults:
            return step
        subject = Tenant(pk=tenant.pk, slug=tenant.slug)
        given = {name: values[name] for name in asked}
        wanted = draft(subject, given, actor=self.actor, base=base, facts=self.facts, serving=tenant.terms.models)
        if wanted == base:
            return step
        step.outcome, step.wanted = Outcome.CHANGED, wanted
        if tenant.status == Status.PENDING:
            step.waiting = base.changes_to(wanted)
        else:
            self._narrow(step, tenant.terms, base, row.keep_models)
        if tenant.waiting:
            fate = "edited, which voids any signatures on it" if step.needs_signatures else "withdrawn"
            step.notes.append(f"Its open request is {fate}.")
        return step

    def _narrow(self, step: Step, current: Terms, waited: Terms, keep_models: bool | None) -> None:
        in_force = narrowed(current, step.wanted, waited, keep_models)
        step.at_once, step.waiting = current.changes_to(in_force), in_force.changes_to(step.wanted)
        if more_sensitive(in_force, than=current):
            step.notes.append("Its sensitivity rises, so its approval reopens and its salt is rotated.")
        if not current.group:
            return
        # Later rows are checked against the group as this row leaves it, as they will be in the real run.
        members = self.facts.members(current.group)
        if in_force.group != current.group:
            members.pop(step.slug, None)
            step.notes.append(f"It leaves the sharing group {current.group}, and all sides get new salts.")
        elif member := members.get(step.slug):
            member.sensitivity, member.never_share = in_force.sensitivity, list(in_force.never_share)


def _held_references(values: dict[str, Any], *held: Terms) -> tuple[str, ...]:
    """A bare name means the model that the tenant has, or else has asked for, under the same isolation."""
    fitting = [terms for terms in reversed(held) if terms.isolation == values["isolation"]]
    references = {public_name(reference): reference for terms in fitting for reference in terms.models}
    return tuple(sorted({references.get(text, text) for text in values["models"]}))


def _cell_matches(name: str, value: Any, terms: Terms) -> bool:
    """Whether a cell that was read as `value` is just another way to write what `terms` hold."""
    held = getattr(terms, name)
    if value == held:
        return True
    if name == "models":
        references = {public_name(reference): reference for reference in held}
        return {references.get(text, text) for text in value} == set(held)
    if not held or not isinstance(held, str | tuple):
        return False
    # Reading tidies spaces, and an exported CSV file that is saved as a workbook keeps its guarding apostrophes.
    with suppress(cells.BadCell):
        return any(value == cells.read(name, str(text)) for text in (cells.write(held), as_text(cells.write(held))))
    return False
