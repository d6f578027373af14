"""Turns what someone typed into valid terms, or refuses it by field. It writes nothing."""

from collections.abc import Iterable, Mapping
from decimal import Decimal
from typing import Any

from django.core.exceptions import ValidationError
from django.core.validators import validate_email

from audit.actors import Actor, require
from tenants.models import CacheScope, Isolation, Person, ServedModel, Tenant
from tenants.queries.policy import PolicyFacts, violations
from tenants.terms import Terms, public_name

MAX_MEMBERS = 200
MAX_MODELS = 200

_RELATIONS = ("owner", "members", "models", "group")

#: The terms that are plain columns of `Tenant`.
COLUMNS = [name for name in Terms.__struct_fields__ if name not in _RELATIONS]


def can_arrange_sharing(person: Person) -> bool:
    """Only an operator or a security owner can choose a sharing group or edit the never-share list."""
    return person.is_operator or person.is_security


def draft(
    tenant: Tenant,
    values: Mapping[str, Any],
    *,
    actor: Actor,
    base: Terms | None = None,
    facts: PolicyFacts | None = None,
    serving: tuple[str, ...] = (),
) -> Terms:
    """`base` with `values` in place. A violation that `base` already has passes, or it could block a narrowing.

    `serving` are the models in force. A request that moves off one can be taken back, even if it is deprecated.
    """
    facts = facts or PolicyFacts()
    terms = _tidy(base.with_values(**values) if base else Terms(**values), values)
    if "never_share" in values or terms.group not in {"", base.group if base else ""}:
        require(actor, can_arrange_sharing)

    errors: dict[str, list[Any]] = {}
    try:
        sample = Tenant(slug=tenant.slug, **{name: column(terms, name) for name in COLUMNS})
        sample.clean_fields(exclude=["owner"])
    except ValidationError as error:
        error.update_error_dict(errors)
    for name, problem in _problems(tenant, terms, facts):
        errors.setdefault(name, []).append(problem)
    try:
        already_had = (*(base.models if base else ()), *(text for text in serving if text in terms.models))
        terms = terms.with_values(models=_references(terms, actor, already_had, facts))
    except ValidationError as error:
        errors["models"] = error.messages
    if not errors:
        standing = violations(tenant, base, facts) if base else []
        for violation in violations(tenant, terms, facts):
            if violation not in standing:
                errors.setdefault(violation.field, []).append(violation.message_for(actor))
    if errors:
        raise ValidationError(errors)
    return terms.with_values(budget=None if terms.budget is None else Decimal(terms.budget).quantize(Decimal("0.01")))


def column(terms: Terms, name: str) -> Any:
    value = getattr(terms, name)
    return list(value) if isinstance(value, tuple) else value


def _tidy(terms: Terms, given: Mapping[str, Any]) -> Terms:
    """Naming a group implies its scope, and choosing another scope implies leaving the group."""
    if given.get("group") and "cache_scope" not in given:
        terms = terms.with_values(cache_scope=CacheScope.GROUP.value)
    if terms.cache_scope != CacheScope.GROUP and "group" not in given:
        terms = terms.with_values(group="")
    return terms.with_values(
        owner=terms.owner.strip().lower(),
        members=_sorted(member.lower() for member in terms.members),
        data_classes=_sorted(terms.data_classes),
        never_share=_sorted(slug.lower() for slug in terms.never_share),
    )


def _sorted(items: Iterable[str]) -> tuple[str, ...]:
    return tuple(sorted({item.strip() for item in items}))


def _problems(tenant: Tenant, terms: Terms, facts: PolicyFacts) -> Iterable[tuple[str, str]]:
    if len(terms.members) > MAX_MEMBERS:
        yield "members", f"Name at most {MAX_MEMBERS}. For more, map a group of the sign-in provider."
    for name, address in [("owner", terms.owner), *(("members", member) for member in terms.members)]:
        try:
            validate_email(address if len(address) <= 254 else "")
        except ValidationError:
            yield name, f"“{address[:80]}” is not an e-mail address."
    if (terms.cache_scope == CacheScope.GROUP) != bool(terms.group):
        yield "group", "Name a sharing group when the cache scope is “group”, and only then."
    elif terms.group and terms.group not in facts.groups:
        yield "group", f"There is no sharing group “{terms.group[:80]}”. Create it first."
    if tenant.slug in terms.never_share:
        yield "never_share", "A tenant cannot be on its own never-share list."


def _references(terms: Terms, actor: Actor, already_had: tuple[str, ...], facts: PolicyFacts) -> tuple[str, ...]:
    """Resolve each public name, or `name@server` where a name alone fits several servers."""
    if len(terms.models) > MAX_MODELS:
        raise ValidationError(f"An allowlist holds at most {MAX_MODELS} models.")
    references = {text for text in terms.models if text in already_had}
    if asked := [text for text in terms.models if text not in already_had]:
        wanted = {*asked, *map(public_name, asked)}
        known = [model for model in facts.models_for(actor) if model.name in wanted]
        references |= {_reference(text, known, terms.isolation, already_had) for text in asked}
    names = [public_name(reference) for reference in references]
    if twice := sorted({name for name in names if names.count(name) > 1}):
        raise ValidationError(f"A tenant can have one model of each name. Choose one server for {', '.join(twice)}.")
    return tuple(sorted(references))


def _reference(text: str, known: list[ServedModel], isolation: str, already_had: tuple[str, ...]) -> str:
    named = [model for model in known if text in (model.name, model.reference)]
    placed = [model for model in named if model.server.isolation == isolation] or named
    kept = [model for model in placed if model.reference in already_had]
    free = [model for model in placed if isolation == Isolation.SHARED or not model.server.dedicated_to_id]
    found = kept or [model for model in free or placed if model.is_available]
    if ending := not found and next((model for model in placed if model.deprecated_at), None):
        raise ValidationError(f"{ending} is {ending.state}, so no more tenants can have it. Choose another model.")
    if not found:
        raise ValidationError(f"No server offers a model named “{text[:80]}”.")
    if len(found) > 1:
        choices = " or ".join(model.reference for model in found)
        raise ValidationError(f"Several servers offer {text}. Write {choices}.")
    return found[0].reference
