import datetime

import numpy as np
import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxpde as jp
from jaxpde.io.tables import read_table
from tests.support.paths import FILES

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
        ('x,level,note\n0,10,ok\n1,9,"dim\n2,8,ok\n', "line 3 opens a quote"),
        ('x,level,note\n0,10,dim\n1,9,"\n2,8,"\n3,7,ok\n', "line 3 opens a quote"),
        ('note,x,level\nok,0,10\n"dim,1,9', "line 3 opens a quote"),
        pytest.param('x,level,note\n0,1,"dim\n' + "1,2,fine\n" * 40_000, "line 2 .*quote", id="long quote"),
        ("x,level\n0,10\n1,9\ntime,area\n5,6\n", "line 4: 'time' under 'x'"),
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


@pytest.mark.parametrize(
    "text",
    [
        "x,y,,\n0,10,Mean,8.5\n1,9,SD,1.3\n2,8,,\n3,7,,\n",
        "x,y,,\n0,10,,\n1,9,,\n2,8,Mean,8.5\n3,7,SD,1.3\n,,n,4\n",
        "x,y\n0,10,,Mean,8.5\n1,9\n2,8\n3,7\n",
        "region,x,y\nmedian,0,10\nlateral,1,9\nmedian,2,8\nlateral,3,7\n",
        "genotype,x,y\nwt,0,10\nwt,1,9\nwt,2,8\nsd,3,7\n",
        "fraction,x,y\ntotal,0,10\nnuclear,1,9\nnuclear,2,8\ntotal,3,7\n",
        "embryo,x,y\n#1,0,10\n#1,1,9\n# new slide, 2, dim\n#2,2,8\nctrl,3,7\n",
        "id x y\n#1 0 10\n# 5 5\n#2 1 9\n#3 2 8\n#4 3 7\n",
        'x,y,note\n0,10,"dim,\nbut fine"\n1,9,5" away\n2,8,dim, blurred\n3,7,\n',
        'note,x,y\n"two\nlines",0,10\n,1,9\n,2,8\n,3,7\n',
        "x,y\nµm,a.u.\n0,10\n1,9\n2,8\n3,7\n\nExported on 2 May\n",
        "x,y,day\n0,10,1\n1,9,1\nx,y,date\n2,8,2\n3,7,2\nMean,8.5,\n",
        "genotype,x,y\nsd,0,10\nwt,1,9\nsd,2,8\nwt,3,7\nMean,1.5,8.5\nSD,1.29,1.29\nn,4,4\n",
        " ,Label,x,y\n1,a,0,10\n2,a,1,9\n3,a,2,8\n4,a,3,7\n6,Mean,2,20\n7,SD,1.6,26\n8,Min,0,7\n9,Max,4,66\n",
        "id,x,y\na,0,10\na,1,9\na Total,1,19\nb,2,8\nb,3,7\nb Total,5,15\nGrand Total,6,34\n",
        "id;x;y;unit\nAvg:;1,5;8,5;min\nStd. Dev.;;1,118;min\n1;0;10;min\n2;1;9;min\n3;2;8;min\n4;3;7;min\n",
    ],
)
def test_only_the_columns_asked_for_decide_what_is_data(tmp_path, text):
    np.testing.assert_array_equal(read(tmp_path, text, "x", "y"), [[0, 1, 2, 3], [10, 9, 8, 7]])


def test_imagej_results_end_before_their_summary():
    columns, notes = read_table(FILES / "Results.csv", "X", "Mean")
    assert columns["X"].tolist() == list(range(0, 100, 5)) and columns["Mean"][-1] == 57.202
    assert notes == [
        "Results.csv: left out lines 22–25 (a summary).",
        "Results.csv: left out the column 'Label'.",
    ]


def test_a_problem_says_what_was_left_out_of_its_table(tmp_path):
    rows = 'id,x,y,note\na,0,80,"two\nlines"\n# bleached\nb,1,40,\nc,2,,\nd,,,torn\ne,3,10,\nmax,4,5,\n'
    (tmp_path / "a.csv").write_text(rows)
    keys = 'model = "gradient"\n[[experiment]]\ntable = "a.csv"\nposition = "x"\nvalue = "y"\nsource = "left"'
    (tmp_path / "a.toml").write_text(keys)
    assert jp.read_problem(tmp_path / "a.toml").notes[:5] == (
        "a.csv: left out line 4 (a comment).",
        "a.csv: left out the missing values in line 6.",
        "a.csv: left out line 7 (no values).",
        "a.csv: took line 9 for data: the label names a summary, but the numbers differ.",
        "a.csv: left out the columns 'id', 'note'.",
    )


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
        ["Mean", 0, 615.125],
    ]
    shifted = [["Embryo 3"], [], *([None, *row] for row in rows)]
    file = workbook(tmp_path / "a.XLSX", notes=[["x marks the spot"]], data=shifted)
    np.testing.assert_array_equal(jp.read_columns(file, "x", "level"), read(tmp_path, CLEAN))
    typed = workbook(tmp_path / "typed.xlsx", data=[["x"], ["0,5"], [2]])
    assert jp.read_columns(typed, "x")[0].tolist() == [0.5, 2]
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
