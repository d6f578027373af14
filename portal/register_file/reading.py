"""A YAML or JSON file to plain values, and the line of each.

Every scalar but null stays text, and the portal reads it as its field's type. So `no`, `010` and `03:00` mean what
they look like, and no price passes through a float.
"""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import yaml

#: Of the file, and of the JSON that is sent once its aliases are written out.
MAX_BYTES = 10 * 2**20
MAX_VALUES = 1_000_000
MAX_DEPTH = 20

_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_NULLS = {"", "~", "null", "Null", "NULL"}
_TAGS = {None, "!", *(f"tag:yaml.org,2002:{name}" for name in ("str", "int", "float", "bool", "seq", "map"))}
_TABS_BEFORE_NOTHING = re.compile(r"(?m)^(?:[ \t]+$|\t[ \t]*(?=#))")
_BAD_INDENTATION = "This line is indented with a tab or a no-break space. YAML takes plain spaces alone."
_ESCAPED_PAIR = re.compile(r"(?i)\\\\|\\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2}")


class FileError(Exception):
    def __init__(self, message: str, line: int = 1) -> None:
        super().__init__(message)
        self.line = line


@dataclass(slots=True)
class Node:
    """An alias shares its anchor's value, so `values`, `length` and `depth` say how large it is when written out."""

    value: "str | list[Node] | dict[str, Node] | None"
    line: int
    values: int = 1
    length: int = 0
    depth: int = 0

    def plain(self) -> Any:
        if isinstance(self.value, dict):
            return {key: node.plain() for key, node in self.value.items()}
        return [node.plain() for node in self.value] if isinstance(self.value, list) else self.value

    def line_of(self, path: Sequence[str | int]) -> int:
        """The line of the value at `path`, or of the nearest one around it."""
        node = self
        for part in path:
            if isinstance(node.value, dict) and part in node.value:
                node = node.value[str(part)]
            elif isinstance(node.value, list) and isinstance(part, int) and part < len(node.value):
                node = node.value[part]
            else:
                break
        return node.line

    def at(self, line: int) -> "Node":
        return Node(self.value, line, self.values, self.length, self.depth)

    def include(self, child: "Node") -> None:
        self.values, self.length = self.values + child.values, self.length + child.length
        self.depth = max(self.depth, child.depth + 1)
        if self.values > MAX_VALUES or self.length > MAX_BYTES:
            limits = f"{MAX_VALUES:,} values or {MAX_BYTES // 2**20} MB"
            raise FileError(f"With its aliases written out, the file is over {limits}. Split it.", child.line)
        if self.depth > MAX_DEPTH:
            raise _too_deep(child.line)


def read(content: bytes) -> Node:
    """The file's one document, which is a mapping."""
    text = _text(content)
    try:
        found = _Builder(yaml.parse(text, _LOADER)).document()
    except yaml.MarkedYAMLError as error:
        raise _syntax_error(error, text) from None
    if found is None:
        raise FileError("The file is empty. `saltern export` writes one to start from.")
    if not isinstance(found.value, dict):
        raise FileError("The file must hold `tenants:` or `prices:`, with a list below it.", found.line)
    return found


def _text(content: bytes) -> str:
    if len(content) > MAX_BYTES:
        raise FileError(f"The file is over {MAX_BYTES // 2**20} MB. Split it.")
    try:
        text = content.decode(json.detect_encoding(content))  # JSON and YAML have the same encodings and marks.
    except UnicodeDecodeError as error:
        line = error.object[: error.start].count(b"\n") + 1
        raise FileError("This line is not UTF-8 or UTF-16 text. Save the file as UTF-8.", line) from None
    text = re.sub(r"\r*\n|\r", "\n", text)
    if found := yaml.reader.Reader.NON_PRINTABLE.search(text):
        line = text.count("\n", 0, found.start()) + 1
        raise FileError(f"This line holds the control character U+{ord(found[0]):04X}. Delete it.", line)
    if text.lstrip().startswith("{"):
        # JSON escapes an emoji as two halves, which is the one part of it that YAML does not read.
        text = _ESCAPED_PAIR.sub(lambda found: found[0] if len(found[0]) == 2 else json.loads(f'"{found[0]}"'), text)
    return _TABS_BEFORE_NOTHING.sub("", text)


def _syntax_error(error: yaml.MarkedYAMLError, text: str) -> FileError:
    lines = text.split("\n")
    line = min(error.problem_mark.line + 1 if error.problem_mark else 1, len(lines))
    indentation = lines[line - 1].removesuffix(lines[line - 1].lstrip())
    if indentation.strip(" ") and not text.lstrip().startswith("{"):
        return FileError(_BAD_INDENTATION, line)
    for near in line, max(line - 1, 1):  # The parser can stumble a line late.
        if ":\N{NO-BREAK SPACE}" in lines[near - 1]:
            return FileError("A no-break space follows the colon, as in text from a web page. Type it again.", near)
    if lines[line - 1].startswith("```"):
        return FileError("This line is Markdown, not YAML. Delete it.", line)
    context = f", {error.context} from line {error.context_mark.line + 1}" if error.context_mark else ""
    advice = "Check the indentation, and put quotation marks around text that holds “: ” or starts with a sign."
    if text.lstrip().startswith("{"):
        advice = "Check commas and brackets here and above. JSON has no // comments."
    return FileError(f"This is not valid YAML or JSON: {error.problem}{context}. {advice}", line)


def _too_deep(line: int) -> FileError:
    return FileError(f"This is nested more than {MAX_DEPTH} levels deep.", line)


@dataclass
class _Builder:
    """Works from the parser's events, so that a limit stops it before the rest of the file is read."""

    events: Iterator[Any]
    anchors: dict[str, Node] = field(default_factory=dict)

    def document(self) -> Node | None:
        found = None
        for event in self.events:
            if isinstance(event, yaml.NodeEvent) and (node := self._node(event, 0)).value is not None:
                if found:
                    raise FileError("A second document starts here. Put all tenants in one list.", node.line)
                found = node
        return found

    def _node(self, event: Any, depth: int) -> Node:
        line = event.start_mark.line + 1
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self.anchors:
                raise FileError(f"No complete value above is marked &{event.anchor}.", line)
            return self.anchors[event.anchor].at(line)
        if event.tag not in _TAGS:
            raise FileError(f"The tag {event.tag[:80]} is not supported. If it is text, quote it.", line)
        if depth > MAX_DEPTH:
            raise _too_deep(line)
        if isinstance(event, yaml.ScalarEvent):
            is_null = not event.style and not event.tag and event.value in _NULLS
            node = Node(None if is_null else event.value, line, length=len(event.value))
        elif isinstance(event, yaml.SequenceStartEvent):
            node = self._sequence(line, depth)
        else:
            node = self._mapping(line, depth)
        if event.anchor:
            self.anchors[event.anchor] = node
        return node

    def _children(self, depth: int) -> Iterator[Node]:
        while not isinstance(event := next(self.events), yaml.CollectionEndEvent):
            yield self._node(event, depth + 1)

    def _sequence(self, line: int, depth: int) -> Node:
        items: list[Node] = []
        node = Node(items, line)
        for child in self._children(depth):
            node.include(child)
            items.append(child)
        return node

    def _mapping(self, line: int, depth: int) -> Node:
        fields: dict[str, Node] = {}
        node, children = Node(fields, line), self._children(depth)
        for key in children:
            if not isinstance(key.value, str):
                raise FileError("A field's name must be text. Is this a template that was not filled in?", key.line)
            if key.value.startswith("\N{NO-BREAK SPACE}"):
                raise FileError(_BAD_INDENTATION, key.line)
            if key.value in fields:
                first = fields[key.value].line
                advice = "Keep one, or start the next entry with “- ”."
                raise FileError(f"“{key.value[:80]}” is also given in line {first}. {advice}", key.line)
            fields[key.value] = next(children).at(key.line)
            node.length += key.length
            node.include(fields[key.value])
        if merged := fields.pop("<<", None):
            for source in merged.value if isinstance(merged.value, list) else [merged]:
                if not isinstance(source.value, dict):
                    raise FileError("“<<” takes a mapping, such as *defaults, or a list of them.", merged.line)
                for name, child in source.value.items():
                    fields.setdefault(name, child)
        return node
