"""What would stop working for a caller of the release: in Python's signatures, and in the OpenAPI schema."""

import re

POSITIONAL = {"POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD"}
NAMED = {"POSITIONAL_OR_KEYWORD", "KEYWORD_ONLY"}


def python_breaks(released, today):
    today = {name.removeprefix("inherited "): parameters for name, parameters in today.items()}
    for name, parameters in released.items():
        if name.startswith("inherited "):
            continue
        if name not in today:
            module, _, path = name.partition(":")
            holder = f"{module}:{path.partition('.')[0]}" if "." in path else module
            if holder == name or holder in today:  # A module or class that is gone is reported once.
                yield f"{name} is gone"
        elif parameters is not None and today[name] is not None:
            yield from (f"{name} {problem}" for problem in signature_breaks(parameters, today[name]))


def signature_breaks(released, today):
    """Each is a list of name, kind, and whether there is a default."""
    kinds = {kind for _, kind, _ in today}
    in_order = [name for name, kind, _ in today if kind in POSITIONAL]
    by_name = {name for name, kind, _ in today if kind in NAMED}
    always_given = set()
    for place, (name, kind, optional) in enumerate(released):
        if kind.startswith("VAR_"):
            if kind not in kinds:
                yield f"no longer takes any number of {name}"
            continue
        receiver = in_order[place] if kind in POSITIONAL and place < len(in_order) else None
        if kind in NAMED and name not in by_name and "VAR_KEYWORD" not in kinds:
            yield f"no longer takes {name}="
        elif kind in POSITIONAL and (
            (kind in NAMED and receiver != name) if receiver else "VAR_POSITIONAL" not in kinds
        ):
            yield f"no longer takes {name} as argument {place + 1}"
        if not optional:
            always_given |= {name, receiver}
    for name, kind, optional in today:
        if not optional and not kind.startswith("VAR_") and name not in always_given:
            yield f"now needs {name}"


def schema_breaks(released, today):
    before, after = _fields(released), _fields(today)
    for place, old in before.items():
        if (new := after.get(place)) is None:
            if len(place) == 1 or place[:-1] in after:
                yield f"{' '.join(place)} is gone"
        else:
            problems = _input_breaks(old, new) if "takes" in place[1:2] else _reply_breaks(old, new)
            problems += [
                f"had {key} {old[key]}" for key in ("type", "operationId") if old.get(key) not in (None, new.get(key))
            ]
            yield from (f"{' '.join(place)} {problem}" for problem in problems)
    for place, new in after.items():
        if "takes" in place[1:2] and new["needed"] and place[:-1] in before and place not in before:
            yield f"{' '.join(place)} is new and required"


def _input_breaks(old, new):
    problems = [
        f"no longer accepts {value!r}" for value in old.get("enum", ()) if value not in new.get("enum", [value])
    ]
    if new["needed"] and not old["needed"]:
        problems.append("is now required")
    if old.get("nullable") and not new.get("nullable"):
        problems.append("no longer accepts null")
    for key in old.keys() & new.keys():
        if (key.startswith("max") and new[key] < old[key]) or (key.startswith("min") and new[key] > old[key]):
            problems.append(f"had {key} {old[key]}")
    if "default" in old and new.get("default", old["default"]) != old["default"]:
        problems.append(f"had the default {old['default']!r}")
    return problems


def _reply_breaks(old, new):
    problems = ["may now be absent"] if old["needed"] and not new["needed"] else []
    return problems + (["may now be null"] if new.get("nullable") and not old.get("nullable") else [])


def _fields(schema):
    """Every operation, parameter, body and field, by its place: ("GET /tenants/", "replies", "200", ..., "slug")."""
    found = {}

    def visit(place, node, needed=False, within=()):
        for part in [*node.get("allOf", ()), *node.get("oneOf", ())]:
            node = part | node
        if component := node.get("$ref"):
            if component in within:
                return
            node, within = schema["components"]["schemas"][component.rpartition("/")[2]] | node, (*within, component)
        found[place] = node | {"needed": needed}
        for name, field in node.get("properties", {}).items():
            visit((*place, name), field, name in node.get("required", ()), within)
        for key in ("items", "additionalProperties"):
            if isinstance(node.get(key), dict):
                visit((*place, "[]"), node[key], within=within)

    for path, operations in schema["paths"].items():
        for method, operation in operations.items():
            name = f"{method.upper()} {re.sub(r'{[^}]+}', '{}', path)}"
            visit((name,), {"operationId": operation["operationId"]})
            visit((name, "takes"), {})
            visit((name, "replies"), {})
            for each in operation.get("parameters", ()):
                if each["in"] != "path":
                    visit((name, "takes", f"{each['in']} {each['name']}"), each["schema"], each.get("required", False))
            body = operation.get("requestBody", {})
            for kind, content in body.get("content", {}).items():
                visit((name, "takes", kind), content["schema"], body.get("required", False))
            for status, reply in operation["responses"].items():
                visit((name, "replies", status), {})
                for kind, content in reply.get("content", {}).items():
                    visit((name, "replies", status, kind), content["schema"])
    return found
