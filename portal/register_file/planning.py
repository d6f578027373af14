"""What applying a document would do. Like the import's plan, which it extends, it writes nothing and takes no lock."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import msgspec
from django.core.exceptions import ValidationError

from audit.actors import System, can_see_all, require
from portal.register_file.document import PRICES, Document, Fault
from portal.register_file.drift import Subject, undone_by
from rotation.actions.schedules import check_override
from rotation.models import Schedule
from rotation.models.schedules import LONGEST_DAYS
from rotation.queries import schedules
from tenants.imports.planning import MAX_APPROVED_CHANGES, ImportPlan, Step, plan_import
from tenants.imports.sheets import Problem
from tenants.models import Person, ServedModel, Tenant
from tenants.models.register import ENDED
from tenants.terms import SENSITIVITIES

#: Plans for staff who cannot apply, so that a pull request's job needs no token that could.
_ANY_OPERATOR = System("plan")


@dataclass(frozen=True)
class ScheduleStep:
    slug: str
    #: Whole rules. None is the default.
    before: dict[str, Any] | None
    after: dict[str, Any] | None

    @property
    def changes(self) -> dict[str, Any]:
        """`before` and `after` of the fields that differ. Under the default, none has a value."""
        before, after = (rule or dict.fromkeys(Schedule.RULE) for rule in (self.before, self.after))
        names = [name for name in Schedule.RULE if (before[name] or None) != (after[name] or None)]
        return {"before": {name: before[name] for name in names}, "after": {name: after[name] for name in names}}


@dataclass(frozen=True)
class PriceStep:
    model: ServedModel
    before: dict[str, Any]
    after: dict[str, Any]


@dataclass
class RegisterPlan(ImportPlan):
    schedules: list[ScheduleStep] = field(default_factory=list)
    prices: list[PriceStep] = field(default_factory=list)
    #: The status of each tenant that it ends, by slug.
    offboard: dict[str, str] = field(default_factory=dict)
    #: The tenants that are listed without the schedule that they have.
    unlisted_schedules: list[str] = field(default_factory=list)
    drift: dict[Subject, list[str]] = field(default_factory=dict)
    faults: list[Fault] = field(default_factory=list)

    @property
    def writes(self) -> bool:
        return super().writes or bool(self.schedules or self.prices or self.offboard)

    @cached_property
    def digest(self) -> str:
        prices = [(step.model.pk, step.before, step.after) for step in self.prices]
        parts = [super().digest, self.schedules, prices, self.offboard]
        return hashlib.sha256(msgspec.json.encode(parts, order="sorted")).hexdigest()


def plan_register(document: Document, *, actor: Person) -> RegisterPlan:
    require(actor, can_see_all)
    tenants = plan_import(document.table, actor=actor if actor.is_operator else _ANY_OPERATOR)
    plan = RegisterPlan(tenants.table, tenants.facts, tenants.steps)
    plan.faults = [*document.faults, *map(_as_fault, tenants.problems)]
    plan.faults += _plan_schedules(plan, document, may_set=actor.is_security or not actor.is_operator)
    plan.faults += _plan_prices(plan, document)
    plan.faults += _plan_offboarding(plan, document)
    if (count := len(plan.schedules) + len(plan.prices) + len(plan.offboard)) > MAX_APPROVED_CHANGES:
        limit = f"one run can change {MAX_APPROVED_CHANGES}. Apply it in parts"
        plan.faults.append(Fault((), f"The file changes {count:,} schedules, prices and offboardings, and {limit}."))
    plan.problems = [Problem(fault.message) for fault in plan.faults]
    plan.drift = {} if plan.faults else _drift(plan)
    return plan


def _drift(plan: RegisterPlan) -> dict[Subject, list[str]]:
    changes = {
        "tenant": {
            step.slug: (step.tenant.waiting or step.tenant.terms).changes_to(step.wanted)["after"]
            for step in plan.steps
            if step.writes and step.tenant
        },
        "schedule": {step.slug: step.changes["after"] for step in plan.schedules},
        "price": {step.model.reference: step.after for step in plan.prices},
    }
    return undone_by(changes, {str(step.model.pk): step.model.reference for step in plan.prices})


def _as_fault(problem: Problem) -> Fault:
    return Fault(() if problem.row is None else ("tenants", problem.row, str(problem.heading)), problem.message)


def _plan_schedules(plan: RegisterPlan, document: Document, *, may_set: bool) -> Iterator[Fault]:
    """One that the file does not mention is left alone: a security owner set it, perhaps not through this file."""
    held = {schedule.name: schedule.rule for schedule in schedules.overrides().filter(tenant__isnull=False)}
    ceilings = {level: default.max_age_days or LONGEST_DAYS for level, default in schedules.defaults().items()}
    for step in plan.steps:
        if step.row not in document.schedules:
            plan.unlisted_schedules += [step.slug] * (step.slug in held)
            continue
        rule, path = document.schedules[step.row], ("tenants", step.row, "schedule")
        if rule == held.get(step.slug) or (step.tenant and step.tenant.status in ENDED):
            continue
        plan.schedules.append(ScheduleStep(step.slug, held.get(step.slug), rule))
        if len(plan.schedules) > MAX_APPROVED_CHANGES:
            continue  # The file will be refused, and checking a rule is slow.
        if not may_set:
            yield Fault(path, "Only a security owner can change a schedule. Use an account with both roles.")
        elif rule:
            try:
                check_override(rule, ceiling=ceilings[_sensitivity_after(step)])
            except ValidationError as error:
                yield from (Fault((*path, name), " ".join(texts)) for name, texts in error.message_dict.items())


def _sensitivity_after(step: Step) -> str:
    held = [step.tenant.terms.sensitivity] if step.tenant and (step.is_approved or not step.writes) else []
    return max(held + [step.wanted.sensitivity] * step.writes, key=SENSITIVITIES.index)


def _plan_prices(plan: RegisterPlan, document: Document) -> Iterator[Fault]:
    by_name: dict[str, list[ServedModel]] = {}
    for model in plan.facts.models.values():
        if model.state != "retired":
            by_name.setdefault(model.name, []).append(model)
    seen = set()
    for index, entry in document.prices.items():
        name, path = entry["model"], ("prices", index, "model")
        found = [plan.facts.models[name]] if name in plan.facts.models else by_name.get(name, [])
        if not found:
            yield Fault(path, f"No server offers a model named “{name[:80]}”.")
        elif len(found) > 1:
            yield Fault(path, f"Several servers offer {name}. Write {' or '.join(map(str, found))}.")
        elif (model := found[0]) in seen:
            yield Fault(path, f"{model} is listed twice. Keep one entry.")
        else:
            seen.add(model)
            if after := {price: entry.get(price) for price in PRICES if entry.get(price) != getattr(model, price)}:
                plan.prices.append(PriceStep(model, {price: getattr(model, price) for price in after}, after))


def _plan_offboarding(plan: RegisterPlan, document: Document) -> Iterator[Fault]:
    statuses = dict(Tenant.objects.filter(slug__in=document.offboard.values()).values_list("slug", "status"))
    listed = {row.slug for row in document.table.rows}
    for index, slug in document.offboard.items():
        if slug in listed:
            yield Fault(("offboard", index), f"{slug} is also under `tenants`. Remove it from one of the two.")
        elif slug not in statuses:
            yield Fault(("offboard", index), f"There is no tenant “{slug}”.")
        elif statuses[slug] not in ENDED:
            plan.offboard[slug] = statuses[slug]
