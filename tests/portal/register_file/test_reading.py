import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from portal.register_file import reading
from portal.register_file.printing import as_yaml, printable
from portal.register_file.reading import FileError, read

CLEAN = """\
tenants:
  - slug: lab
    name: Génétique
    models: [chat, large]
    rpm: 600
"""
ENTRY = {"slug": "lab", "name": "Génétique", "models": ["chat", "large"], "rpm": "600"}
SAVED = {
    "a byte-order mark": CLEAN.encode("utf-8-sig"),
    "UTF-16 from PowerShell": CLEAN.replace("\n", "\r\n").encode("utf-16"),
    "UTF-16 without a mark": CLEAN.encode("utf-16-be"),
    "UTF-32": CLEAN.encode("utf-32"),
    "carriage returns alone": CLEAN.replace("\n", "\r").encode(),
    "line ends converted twice": CLEAN.replace("\n", "\r\r\n").encode(),
    "no last line end": CLEAN.strip().encode(),
    "tabs after colons and at line ends": CLEAN.replace(": ", ":\t").replace("\n", "\t\n").encode(),
    "tabs on an empty line and before a comment": f"{CLEAN}\t\n\t# The end\n".encode(),
    "an empty last document": f"{CLEAN}---\n".encode(),
}


@pytest.mark.parametrize("content", SAVED.values(), ids=SAVED)
def test_a_file_reads_the_same_however_it_was_saved(content):
    root = read(content)
    assert (root.plain(), root.line_of(["tenants", 0, "rpm"])) == ({"tenants": [ENTRY]}, 5)


@pytest.mark.parametrize(
    "text", ["no", "on", "010", "1e3", "0x1f", "03:00", "2026-01-01", "0.10", "1_000", "=", ".inf"]
)
def test_a_value_is_the_text_that_was_typed(text):
    assert read(f"slug: {text}".encode()).plain() == {"slug": text}


def test_only_a_bare_null_is_no_value():
    found = read(b"{a: null, b: ~, c: , d: 'null', e: !!str null}").plain()
    assert list(found.values()) == [None, None, None, "null", "null"]


def test_own_fields_win_over_merged_ones_and_keep_their_lines():
    root = read(b"x-a: &a {rpm: 1, tpm: 1}\nx-b: &b {tpm: 2, budget: 2}\nlab:\n  rpm: 3\n  <<: [*a, *b]\n")
    assert root.plain()["lab"] == {"rpm": "3", "tpm": "1", "budget": "2"}
    assert [root.line_of(["lab", name]) for name in ("rpm", "tpm", "budget", "absent")] == [4, 1, 2, 3]


def doubling(first, times):
    return f"a0: &a0 {first}\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}, *a{n}, *a{n}]\n" for n in range(times))


REFUSED = {
    "nothing": ("# Later\n", 1, "empty"),
    "a list": ("\n- slug: lab\n", 2, "must hold `tenants:`"),
    "a tab as indentation": (CLEAN.replace("    rpm", "\trpm"), 5, "indented with a tab"),
    "no-break spaces as indentation": (CLEAN.replace("    rpm", "\xa0" * 4 + "rpm"), 5, "no-break space"),
    "a field twice": (CLEAN + "    slug: other\n", 6, "also given in line 2"),
    "a field twice in JSON": ('{"tenants": [],\n"tenants": []}', 2, "also given in line 1"),
    "two documents": (f"{CLEAN}---\n{CLEAN}", 7, "second document"),
    "a colon in a name": (CLEAN.replace("Génétique", "Lab: east"), 3, "quotation marks"),
    "a merge conflict": (f"{CLEAN}<<<<<<< HEAD\n    tpm: 1\n=======\n", 7, "not valid YAML"),
    "a template": ("tenants:\n  - slug: {{ slug }}\n", 2, "template"),
    "a tag that runs code": ("a: !!python/object/apply:os.getpid []", 1, "not supported"),
    "an alias to itself": ("\na: &a [*a]", 2, "&a"),
    "a merged scalar": ("a:\n  <<: defaults", 2, "takes a mapping"),
    "a control character": (CLEAN + "\x1a", 6, "U+001A"),
    "many values through aliases": (doubling("x", 15), 11, "aliases written out"),
    "long text through aliases": (doubling("x" * 100_000, 5), 5, "aliases written out"),
    "deep nesting": ("a: " + "[" * 30, 1, "nested"),
    "endless nesting": ("a: " + "[" * 1_000_000, 1, "nest"),
    "a no-break space after a colon": (CLEAN.replace("slug: ", "slug:\xa0"), 2, "no-break space"),
    "a fence from Markdown": (f"```yaml\n{CLEAN}```\n", 1, "Markdown"),
    "deep nesting through aliases": ("a0: &a x\n" + "".join(f"a{n}: &a [*a]\n" for n in range(1, 50)), 21, "nested"),
    "too many bytes": ("#" * (reading.MAX_BYTES + 1), 1, "over 10 MB"),
}


@pytest.mark.parametrize(("text", "line", "words"), REFUSED.values(), ids=REFUSED)
def test_a_refusal_gives_the_line_and_the_cause(text, line, words):
    with pytest.raises(FileError) as refusal:
        read(text.encode())
    assert (refusal.value.line, words in str(refusal.value)) == (line, True), refusal.value


def test_an_older_encoding_is_refused_at_its_first_accent():
    with pytest.raises(FileError, match="Save the file as UTF-8") as refusal:
        read(CLEAN.encode("cp1252"))
    assert refusal.value.line == 3


TEXTS = st.text() | st.sampled_from(["no", "null", "~", "010", "<<", "a: b", "# c", "😀", "\\ud83d\\ude00", "\t\n #"])


@given(st.lists(TEXTS, max_size=5))
def test_any_text_comes_back_from_an_export(texts):
    document = {"tenants": [{"name": text, "data_classes": texts} for text in texts]}
    for written in as_yaml(document, "http://localhost/"), json.dumps(document, indent="\t"):
        assert read(written.encode()).plain() == document


@given(st.lists(st.sampled_from([*"a:-[]{},\"'\\\n\t #|>?!%", "&a", "*a", "<<", ": ", "---", "\\ud800", "%YAML 1.2"])))
def test_any_file_is_read_or_refused(parts):
    try:
        found = read("".join(parts).encode()).plain()
    except FileError as error:
        found = {"line": error.line}
    assert isinstance(found, dict)


def test_a_name_cannot_start_a_line_or_steer_the_terminal():
    assert printable("Lab\n::error::\x1b[2Jé") == "Lab\\n::error::\\x1b[2Jé"
