"""Which changes that were made some other way a file would undo. The change records tell, so no state is kept."""

from collections.abc import Mapping
from typing import Any

import msgspec
from django.db.models import Q

from audit.models import ChangeRecord
from web.times import stamp

#: Is in the reason of every change that a file makes.
ORIGIN = "Applied from "
#: `tenant`, `schedule` or `price`, and a slug or a model's reference.
Subject = tuple[str, str]

_KINDS = {"tenant": "tenant", "tenantrequest": "tenant", "schedule": "schedule"}


def undone_by(changes: Mapping[str, Mapping[str, Any]], models: Mapping[str, str]) -> dict[Subject, list[str]]:
    """A sentence for each record, since a file last set that field, that replaced the value which the file has.

    `changes` holds the file's differing values by kind and name, and `models` the references of models by id.
    """
    wanted = msgspec.json.decode(msgspec.json.encode(changes))  # As records hold them.
    records = ChangeRecord.objects.filter(
        Q(tenant__in={*wanted["tenant"], *wanted["schedule"]}, subject_type__in=_KINDS)
        | Q(action="model.changed", subject_id__in=models)
    )
    fields = {name for subjects in wanted.values() for values in subjects.values() for name in values}
    records = records.filter(Q(before__has_any_keys=fields) | Q(after__has_any_keys=fields))
    found: dict[Subject, list[str]] = {}
    for change in records.defer("text").iterator() if fields else ():
        kind = _KINDS.get(change.subject_type, "price")
        name = models[change.subject_id] if kind == "price" else change.tenant
        values = wanted[kind].get(name, {})
        touched = values.keys() & {*change.before, *change.after}
        if ORIGIN not in change.reason:
            # A schedule's first record has no `before`: the tenant had the default.
            replaced = change.before or (dict.fromkeys(touched) if kind == "schedule" else {})
            touched = {field for field in touched if field in replaced and replaced[field] == values[field]}
            if touched:
                made = f"{change.action} by {change.actor}, {stamp(change.at)}"
                sentence = f"This undoes change {change.number} to {', '.join(sorted(touched))}: {made}."
                found.setdefault((kind, name), []).append(sentence)
        for field in touched:
            del values[field]
    return found
