import datetime
import io
import zipfile
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tenants.imports.sheets import BadFile, TooLarge
from tests.tenants.imports.samples import lines, rewritten, table_of, workbook, zipped

PLAIN = 'slug,name,rpm\nlab,"Zoë Müller, café",60\nops,Ops,"10,000"\n'
VALUES = [("lab", {"name": "Zoë Müller, café", "rpm": 60}), ("ops", {"name": "Ops", "rpm": 10_000})]
BOOK = workbook(["slug", "name", "rpm"], ["lab", "Zoë Müller, café", 60], ["ops", "Ops", "10k"])


def values(data, **options):
    table = table_of(data, **options)
    assert not table.problems
    assert not any(row.faults for row in table.rows)
    return [(row.slug, row.values) for row in table.rows]


@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252", "mac_roman", "cp850"]
)
def test_common_encodings_give_the_same_rows(encoding):
    assert values(PLAIN.encode(encoding)) == VALUES


@pytest.mark.parametrize(
    ("name", "encoding"),
    [("Zespół badań językowych", "cp1250"), ("Отдел исследований", "cp1251"), ("ゲノム研究チーム", "cp932")],
)
def test_an_inferred_encoding_is_named_in_the_notes(name, encoding):
    table = table_of(f"slug,name\nlab,{name}\n".encode(encoding))
    assert table.rows[0].values == {"name": name}
    assert "not Unicode" in table.notes[0]


@pytest.mark.parametrize(
    ("name", "encoding"),
    [
        ("Équipe génomique", "mac_roman"),
        ("Investigación clínica", "cp850"),
        ("R&D \u2013 Europe", "cp1252"),
        ("Zespół badań językowych", "cp1250"),
        ("Doğan Araşt\u0131rma", "cp1254"),
        ("Отдел исследований", "cp1251"),
        ("Ομάδα έρευνας", "cp1253"),
        ("ゲノム研究チーム", "cp932"),
        ("基因组研究团队", "gb18030"),
        ("基因組研究團隊", "cp950"),
        ("유전체 연구팀", "cp949"),
    ],
)
def test_one_accented_name_after_many_plain_rows_is_read(name, encoding):
    plain = "".join(f"t{number},Team {number},{'x' * 1000}\n" for number in range(250))
    assert values(f"slug,name,notes\n{plain}lab,{name},\n".encode(encoding))[-1] == ("lab", {"name": name})


def test_a_western_register_is_read_as_windows_saves_it():
    names = ["Équipe génomique", "Investigación clínica", "Köln Büro", "José García", "São Paulo", "Genève"]
    text = "slug,name\n" + "".join(f"t{number},{name}\n" for number, name in enumerate(names))
    assert [row["name"] for _, row in values(text.encode("cp1252"))] == names


@pytest.mark.parametrize("name", ["Genève", "Núñez", "Noël", "Tromsø", "Fund £", "Anaïs", "Ciência", "Gonçalves"])
def test_one_accented_word_is_read_as_windows_saves_it(name):
    assert values(f"slug,name\nlab,{name}\nops,Ops\n".encode("cp1252"))[0] == ("lab", {"name": name})


def test_a_word_that_could_be_either_is_shown_as_read_and_the_option_settles_it():
    data = "slug,name\nlab,Genčve\n".encode("cp1250")
    assert "“Genève”" in table_of(data).notes[0]
    assert values(data, encoding="cp1250") == [("lab", {"name": "Genčve"})]


@pytest.mark.parametrize("name", ["Zoë", "Genève", "Отдел", "研究"])
def test_utf8_with_any_one_stray_byte_is_refused(name):
    for stray in range(0x80, 0x100, 5):
        with pytest.raises(BadFile, match=r"Line 3 is not valid Unicode .* mixes encodings"):
            table_of(f"slug,name\nlab,{name}\n".encode() + b"ops,%cquipe\n" % stray)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("rows", [1, 200])
def test_a_nul_byte_is_refused_even_in_a_column_that_is_not_imported(encoding, rows):
    text = "slug,name,room\n" + "lab,Zoë Müller,1\n" * rows + "ops,Ops,2\0\n"
    with pytest.raises(BadFile, match=f"Line {rows + 2} holds a NUL byte|it is damaged"):
        table_of(text.encode(encoding))


@pytest.mark.parametrize("form", ["utf-8-sig", "utf-16", "utf-16-le"])
def test_a_named_encoding_gives_way_to_unmistakable_unicode(form):
    assert values(PLAIN.encode(form), encoding="cp1251") == VALUES


def test_a_named_encoding_settles_the_doubt():
    assert values("slug,name\nlab,Doğan\n".encode("cp1254"), encoding="cp1254") == [("lab", {"name": "Doğan"})]


@pytest.mark.parametrize(
    "text",
    [
        PLAIN.replace("\n", "\r\n"),
        PLAIN.replace("\n", "\r").rstrip(),
        PLAIN.replace("\n", ",,\n"),
        "SLUG;Tenant name;Requests per minute\nLab;Zoë Müller, café;60\nops;Ops;10,000\n",
        "Tenant\tName *\tRPM (per minute)\n lab \t Zoë Müller, café \t60\nops\tOps\t10k\n",
        "sep=|\nslug|name|rpm\nlab|Zoë Müller, café|60\n||\nops|Ops|10 000\n",
        f"Tenants; as of May; draft; internal\n\n{PLAIN}slug,name,rpm\n\n",
    ],
)
def test_layouts_that_people_save_give_the_same_rows(text):
    assert values(text.encode()) == VALUES


def test_rows_are_numbered_as_a_spreadsheet_shows_them():
    table = table_of(lines("sep=,", "Our teams", "", "slug,name", 'lab,"Two\nlines"', "", "ops,Ops"))
    assert [row.number for row in table.rows] == [4, 6]


def test_a_row_of_totals_is_skipped_with_a_note():
    table = table_of(lines("slug,owner,rpm", "total,owner@saltern.test,5", "Total:,,5"))
    assert ([row.number for row in table.rows], table.notes) == ([2], ["Skipped as totals: row 3."])


def test_an_unknown_column_is_reported_and_a_misspelt_one_refused():
    assert table_of(lines("slug,Room,", "lab,12,x")).ignored_columns == ["Room", "column C"]
    for heading in "rmp", "Concurency", "Budget (yearly)", "Latency (s)":
        (problem,) = table_of(lines(f"slug,{heading}", "lab,1")).problems
        assert (problem.row, problem.column, "is close to" in problem.message) == (1, "B", True)


def test_a_clear_heading_wins_over_a_vague_one_and_two_clear_ones_are_refused():
    table = table_of(lines("slug,Owner,Owner e-mail", "lab,The head,owner@saltern.test"))
    assert (table.rows[0].values, table.ignored_columns) == ({"owner": "owner@saltern.test"}, ["Owner"])
    assert "both mean rpm" in table_of(lines("slug,rpm,Requests per minute")).problems[0].message


def test_an_unquoted_separator_cannot_shift_values_into_the_next_column():
    (problem,) = table_of(lines("slug,rpm,tpm", "lab,10,500,", "ops,5,")).problems
    assert (problem.row, "quotation marks" in problem.message) == (2, True)


def test_budgets_in_two_currencies_are_refused():
    assert "one currency" in table_of(lines("slug,budget", "lab,$5", "ops,5 EUR")).rows[1].faults["budget"]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "empty"),
        (b"%PDF-1.7", "a PDF"),
        (b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1", r"old Excel file \(.xls\)"),
        (zipped({"mimetype": "", "content.xml": ""}), "OpenDocument"),
        (zipped({"word/document.xml": ""}), "not an Excel workbook"),
        (b'[{"slug": "lab"}]', "JSON"),
        (b"\x01\x02\x03\x00\xff", "neither"),
        (b"lab,Lab,owner@saltern.test\n", "No row of headings"),
        (lines("slug,name", 'lab,"Lab', "ops,Ops"), "not closed"),
        (lines("slug,name,rpm,tpm", 'lab,"Lab,1,2', 'ops,"Ops,1,2'), "not closed"),
        (PLAIN.encode() + b"x,\xe9,1\n", "Line 4 .* mixes encodings"),
        (PLAIN.encode("utf-8-sig") + b"x,\xe9,1\n", "Line 4 .* mixes encodings"),
        (BOOK[:-100], "damaged"),
        (rewritten(BOOK, "<worksheet", '<!DOCTYPE x [<!ENTITY a "b">]><worksheet'), "damaged"),
        (rewritten(BOOK, '<row r="3"', '<row r="999999999"'), "damaged"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_wrong_file_gets_a_plain_message(data, message):
    with pytest.raises(BadFile, match=message):
        table_of(data)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: b"a" * (10 * 2**20 + 1), "10 MB"),
        (lambda: b"slug\n" + b"a\n" * 20_001, "20,000 rows"),
        (
            lambda: rewritten(BOOK, "</sheetData>", "<row><c><v>1</v></c></row>" * 21_000 + "</sheetData>"),
            "20,000 rows",
        ),
        (lambda: b"slug" + b",a" * 100, "100 columns"),
        (lambda: b"slug" + b"," * 2_000_000, "characters long"),
        (lambda: zipped({"xl/workbook.xml": b" " * (50 * 2**20 + 1)}), "Unpacked"),
        (lambda: rewritten(BOOK, 'r="C3"', 'r="XFD3"'), "100 columns"),
        (lambda: rewritten(BOOK, "<sheetData>", "<a>" * 100), "too many"),
        (lambda: rewritten(BOOK, "</sheetData>", '</sheetData><mergeCell ref="A2:XFD1048576"/>'), "merged"),
    ],
)
def test_a_file_beyond_a_limit_is_refused(make, message):
    with pytest.raises(TooLarge, match=message):
        table_of(make())


def test_the_row_limit_counts_tenants_and_not_titles_or_empty_rows():
    assert len(table_of(b"Teams\n\nslug\n" + b"a\n\n" * 20_000).rows) == 20_000


def test_a_workbook_is_read_whatever_size_it_claims():
    assert values(rewritten(BOOK, 'ref="A1:C3"', 'ref="A1:XFD1048576"')) == VALUES


@pytest.mark.parametrize(
    ("part", "old", "new"),
    [
        ("worksheets/sheet1", "schemas.openxmlformats.org/spreadsheetml/2006", "purl.oclc.org/ooxml/spreadsheetml"),
        ("worksheets/sheet1", "<t>Ops</t>", '<r><rPr><family val="34"/></rPr><t>O</t></r><r><t>ps</t></r>'),
        ("worksheets/sheet1", "<t>Ops</t>", '<t>Ops</t><rPh sb="0" eb="1"><t>o</t></rPh><phoneticPr fontId="1"/>'),
        ("worksheets/sheet1", "<sheetPr>", '<sheetPr synchVertical="1">'),
        ("styles", "</fills>", "<fill/></fills>"),
        ("workbook", "<workbookView ", '<workbookView WindowWidth="1" '),
    ],
    ids=["strict", "rich text", "pronunciation", "sheet option", "empty fill", "window option"],
)
def test_workbooks_as_other_programs_save_them_give_the_same_rows(part, old, new):
    assert values(rewritten(BOOK, old, new, f"xl/{part}.xml")) == VALUES


def test_shared_strings_are_read_as_excel_writes_them():
    link = '<Relationship Id="s" Type="http://purl.oclc.org/ooxml/sharedStrings" Target="strings.xml"/>'
    data = rewritten(BOOK, "</Relationships>", f"{link}</Relationships>", "xl/_rels/workbook.xml.rels")
    data = io.BytesIO(rewritten(data, 't="inlineStr"><is><t>Ops</t></is>', 't="s"><v>1</v>'))
    with zipfile.ZipFile(data, "a") as archive:
        archive.writestr("xl/strings.xml", "<sst><si><t/></si><si><t>_x004F_ps_x005F_x0041_</t></si></sst>")
    assert values(data.getvalue())[1][1]["name"] == "Ops_x0041_"


def test_a_formula_gives_its_stored_result_and_without_one_is_no_empty_cell():
    data = workbook(["slug", "rpm"], ["lab", "=6*10"])
    assert "no stored result" in table_of(data).rows[0].faults["rpm"]
    assert values(rewritten(data, "<v />", "<v>60</v>")) == [("lab", {"rpm": 60})]


def test_dates_percentages_and_errors_are_refused_only_in_imported_columns():
    day = datetime.date(2026, 3, 1)

    def as_percent(sheet):
        sheet["C2"].number_format = "0%"

    data = workbook(["slug", "funder", "rpm", "tpm", "Since"], ["lab", day, 1, "#REF!", day], edit=as_percent)
    faults = table_of(data).rows[0].faults
    assert list(faults) == ["funder", "rpm", "tpm"]
    assert ["date" in faults["funder"], "percentage" in faults["rpm"], "#REF!" in faults["tpm"]] == [True] * 3


def test_a_value_merged_downwards_holds_for_each_row_and_one_merged_across_is_refused():
    def merge(sheet):
        for cells in "A1:C1", "B3:B4", "B5:C5":
            sheet.merge_cells(cells)

    rows = table_of(workbook(["Teams"], ["slug", "rpm", "tpm"], ["a", 5], ["b"], ["c", 7], edit=merge)).rows
    assert [row.values["rpm"] for row in rows] == [5, 5, 7]
    assert "merged" in rows[2].faults["tpm"]


def test_hidden_rows_and_columns_are_read_and_pointed_out():
    def hide(sheet):
        sheet.row_dimensions[2].hidden = sheet.column_dimensions["B"].hidden = True

    table = table_of(workbook(["slug", "rpm"], ["lab", 5], edit=hide))
    assert table.rows[0].values == {"rpm": 5}
    assert [note.rpartition(": ")[2] for note in table.notes] == ["row 2.", "“rpm”."]


def test_the_one_sheet_of_tenants_is_found_and_of_two_neither_is_guessed():
    def with_sheet(*rows, state="visible"):
        def add(sheet):
            other = sheet.parent.create_sheet("Other", 0)
            other.sheet_state, sheet.parent.active = state, 1
            for row in rows:
                other.append(row)

        return workbook(["slug"], ["lab"], edit=add)

    assert values(with_sheet(["Read me"])) == values(with_sheet(["slug"], ["ops"], state="hidden")) == [("lab", {})]
    with pytest.raises(BadFile, match="Several sheets"):
        table_of(with_sheet(["slug"], ["ops"]))
    assert values(with_sheet(["slug"], ["ops"]), sheet="other") == [("ops", {})]


@given(st.sampled_from([BOOK, PLAIN.encode()]), st.integers(0, 5000), st.binary(max_size=4))
def test_a_damaged_file_is_read_or_refused_and_never_crashes(data, place, noise):
    place %= len(data)
    with suppress(BadFile):
        assert len(table_of(data[:place] + noise + data[place + len(noise) :]).rows) <= 6
