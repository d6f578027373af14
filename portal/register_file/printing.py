"""The portal's report as text for a terminal or a CI log, and an export as YAML."""

import json
import re
from collections.abc import Iterator
from typing import Any

import yaml

MAX_MISSING_NAMED = 50

_SIGNS = {"created": "+", "changed": "~", "unchanged": "=", "removed": "-", "ended": "-"}
_WORD = re.compile(r"[\w@.:/+-]+")


def printable(text: str) -> str:
    """Names come from other people, and must not start a line of their own or steer the terminal."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def report_text(report: dict[str, Any]) -> str:
    lines = [line for change in report["changes"] for line in (*_change_lines(change), "")]
    if missing := report["missing"]:
        lines.append("Not in the file, and left alone:")
        lines += [f"    {one['kind']} {one['name']} ({one['status']})" for one in missing[:MAX_MISSING_NAMED]]
        if more := missing[MAX_MISSING_NAMED:]:
            lines.append(f"    and {len(more):,} more")
        if any(one["status"] == "pending" for one in missing):
            lines.append("A pending tenant can still be signed. To withdraw it for good, list it under `offboard`.")
        lines.append("")
    lines.append(report["detail"])
    if waiting := sum(bool(change["waits_for"]) for change in report["changes"]):
        verb = "will wait" if report["dry_run"] and report["has_changes"] else "wait" if waiting > 1 else "waits"
        lines.append(f"{waiting:,} request{'s' * (waiting > 1)} {verb} for signatures.")
    if report["batch_url"]:
        lines.append(f"Sign at {report['batch_url']}")
    if report["dry_run"] and report["has_changes"]:
        lines.append(f"To apply exactly this, add --previewed {report['digest']}")
    return "\n".join(map(printable, lines))


def _change_lines(change: dict[str, Any]) -> Iterator[str]:
    yield f"{_SIGNS[change['outcome']]} {change['kind']} {change['name']}"
    is_new = change["outcome"] == "created"
    parts = {
        "at once": _differences(change["at_once"], is_new),
        "withdrawn": [f"{name}: {_shown(value)}" for name, value in change["withdrawn"].items()],
        "waits": _differences(change["waiting"], is_new),
        "to sign": ["; ".join(change["waits_for"])] if change["waits_for"] else [],
        "drift": change["drift"],
        "note": change["notes"],
    }
    for label, texts in parts.items():
        yield from (f"    {'' if index else label:<11}{text}" for index, text in enumerate(texts))


def _differences(changes: dict[str, Any], is_new: bool) -> list[str]:
    return [
        f"{name}: {'' if is_new else _shown(changes['before'][name]) + ' -> '}{_shown(value)}"
        for name, value in changes.get("after", {}).items()
    ]


def _shown(value: Any) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_shown, value))}]"
    if value is None:
        return "(none)"
    return str(value) if _WORD.fullmatch(str(value)) else json.dumps(value, ensure_ascii=False)


class _Dumper(yaml.SafeDumper):
    """Indents lists as people do, and quotes text that any other reader could take for something else."""

    def increase_indent(self, flow: bool = False, indentless: bool = False) -> None:
        super().increase_indent(flow)

    def represent_text(self, text: str) -> yaml.ScalarNode:
        is_safe = text.isprintable() and not re.fullmatch(r"[-+.]?[0-9][\w.:+-]*|[yYnN]|", text)
        return self.represent_scalar("tag:yaml.org,2002:str", text, style=None if is_safe else '"')

    def represent_items(self, items: list[Any]) -> yaml.SequenceNode:
        is_short = len(items) <= 3 and all(isinstance(item, str) for item in items)
        return self.represent_sequence("tag:yaml.org,2002:seq", items, flow_style=is_short)


_Dumper.add_representer(str, _Dumper.represent_text)
_Dumper.add_representer(list, _Dumper.represent_items)


def as_yaml(document: dict[str, Any], schema_url: str) -> str:
    text = yaml.dump(document, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=2**20)
    return f"# yaml-language-server: $schema={schema_url}\n{text}"
