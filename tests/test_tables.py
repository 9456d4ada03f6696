import datetime

import numpy as np
import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxpde as jp
from jaxpde.io.tables import read_table

CLEAN = "id,x,level\na,0.5,1200.25\nb,1.5,\nc,-2,30\n"
FLYEX = """#<Embryo name> <Cleavage cycle> <Temporal class> <Genes>
xy1 13  - caudal even-skipped bicoid

#<Nucleus> <A-P coordinate> <D-V coordinate> <Level: channel 1 - cad, channel 2 - eve, channel 3 - bcd>
0 2.5 50.0 1 2 3
1 7.5 40.0 4 5 6
"""


def read(tmp_path, text, *names):
    (tmp_path / "a.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    return jp.read_columns(tmp_path / "a.csv", *names or ("x", "level"))


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.replace("level\n", "level\n-,-,-\n"),
        CLEAN + "Total,0,1230.25\n",
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",\n", ",NA\n").replace(",", "   "),
        CLEAN.replace(",", ", ").upper(),
        CLEAN.replace("1200.25", '"1,200.25"').replace("-", "\u2212"),
        CLEAN.replace("\n", ",,\n\n,,,,\n"),
        "Embryo 3, x against level\n\n# exported today\n" + CLEAN,
        ("Messung in µm\n" + CLEAN).encode("cp1252"),
    ],
)
def test_a_table_as_people_save_it_reads_the_same(tmp_path, text):
    np.testing.assert_array_equal(read(tmp_path, text), [[0.5, 1.5, -2], [1200.25, np.nan, 30]])


def test_flyex_channels_go_by_either_name(tmp_path):
    np.testing.assert_array_equal(read(tmp_path, FLYEX, "a-p", "eve", "Bicoid"), [[2.5, 7.5], [2, 5], [3, 6]])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("level", "levels"), "Did you mean 'levels'"),
        (CLEAN.replace("id", "x"), "2 columns are named 'x'"),
        (CLEAN.replace("30", "3o"), "line 4: '3o' under 'level'"),
        (CLEAN.replace("0.5", "0,5"), "line 2 has 4 cells"),
        ("x;level\n1;1,200\n", "fraction or thousands"),
        ("x;level\n1.5;2,5\n", "is not a number"),
        ("x,level\n#DIV/0!,2\n", "line 2: '#DIV/0!' under 'x'"),
        ("1,2\n3,4\n", "Add a header"),
        ("x,level\n", "no rows"),
        (CLEAN.encode("utf-16"), "UTF-8"),
    ],
)
def test_a_doubtful_table_is_refused(tmp_path, text, message):
    with pytest.raises(jp.InputError, match=rf"a\.csv: .*{message}"):
        read(tmp_path, text)


@given(st.integers(0, len(CLEAN)), st.text(',;\t" \n#.x1', max_size=6))
def test_a_damaged_table_gives_only_the_packages_error(tmp_path_factory, place, insert):
    try:
        x, level = read(tmp_path_factory.mktemp("table"), CLEAN[:place] + insert + CLEAN[place + 2 :])
    except jp.InputError:
        return
    assert x.shape == level.shape


def test_a_whole_table_leaves_out_columns_of_text(tmp_path):
    (tmp_path / "a.csv").write_text(CLEAN)
    assert list(read_table(tmp_path / "a.csv", "LEVEL")) == ["LEVEL", "x"]


def workbook(path, **sheets):
    book = openpyxl.Workbook()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


def test_a_workbook_reads_as_the_clean_table(tmp_path):
    rows = [
        ["id", "X ", "level"],
        ["a", 0.5, 1200.25],
        [],
        ['"b', "1.5", "#N/A"],
        ["c\td", -2, 30],
        ["Mean", 0, 1],
    ]
    shifted = [["Embryo 3"], [], *([None, *row] for row in rows)]
    file = workbook(tmp_path / "a.XLSX", notes=[["x marks the spot"]], data=shifted)
    np.testing.assert_array_equal(jp.read_columns(file, "x", "level"), read(tmp_path, CLEAN))
    workbook(file, first=rows, second=rows[:2])
    with pytest.raises(jp.InputError, match="'first', 'second' all have these columns"):
        jp.read_columns(file, "x", "level")
    assert [column.tolist() for column in jp.read_columns(f"{file}:Second", "x", "level")] == [[0.5], [1200.25]]
    with pytest.raises(jp.InputError, match="Did you mean 'first'"):
        jp.read_columns(f"{file}:frist", "x")
    with pytest.raises(jp.InputError, match="Did you mean 'level'"):
        jp.read_columns(file, "x", "levl")
    with pytest.raises(jp.InputError, match=r"line 2: '2027-03-01.*' under 'x'"):
        jp.read_columns(workbook(file, dates=[["x", "y"], [datetime.date(2027, 3, 1), 2]]), "x", "y")
    file.write_bytes(file.read_bytes()[:200])
    with pytest.raises(jp.InputError, match="not a readable workbook"):
        jp.read_columns(file, "x")
