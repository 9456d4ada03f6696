import numpy as np
import pytest

import jaxpde as jp

POSITIONS, TIMES = [10, 30, 55, 70, 90], [0, 0.5, 2]


def density(x, t, well=0):
    return round(100 / (1 + np.exp((x - 40 - 10 * t) / 10)) + well, 2)


def long_form(header, more=lambda well, x, t: well, wells=(0, 1)):
    rows = [
        f"{x},{t},{density(x, t, well)},{more(well, x, t)}" for well in wells for t in TIMES for x in POSITIONS
    ]
    return "\n".join([header, *rows])


def wide_form(header, times=TIMES):
    return "\n".join([header, *(";".join(map(str, [x, *(density(x, t) for t in times)])) for x in POSITIONS)])


@pytest.fixture
def read(tmp_path):
    def read(text, *names, **options):
        (tmp_path / "a.csv").write_text(text, "utf-8")
        return jp.read_profiles(tmp_path / "a.csv", *names, **options)

    return read


@pytest.mark.parametrize(
    ("header", "unit"),
    [
        ("x;0;0,5;2", None),
        ("A title\n\nX;t=0;t=0.5;t=2", None),
        ("x;0 h;30 min;2 h", "h"),
        ("x;Day 0;Day 0.5;Day 2", "Day"),
        ("x;well1_0h;well1_0.5h;well1_2h", "h"),
    ],
)
def test_a_column_for_each_time(read, header, unit):
    (series,) = read(wide_form(header), "x")
    assert series.time_unit == unit and sorted(set(series.time)) == TIMES
    assert series.values.tolist() == list(map(density, series.position, series.time))


def test_columns_with_the_same_time_are_replicates(read):
    problem = jp.invasion_problem(read(wide_form("x;0;0;2;2", [0, 0, 2, 2]), "x"))
    assert problem.experiments[0].data.shape == (10, 2) and problem.n_data == 10


@pytest.mark.parametrize(
    ("header", "message"),
    [
        ("x;mean 0;sd 0;mean 2", "same quantity"),
        ("x;0;30;2 h", "only some of the times"),
        ("x;0_1;0_2;2_1", "is unclear"),
        ("x;a;b;c", "name the columns time and value"),
    ],
)
def test_an_unclear_header_is_refused(read, header, message):
    with pytest.raises(jp.InputError, match=message):
        read(wide_form(header), "x")


def test_series_are_found_chosen_or_pooled(read):
    text, names = (
        long_form("x (µm),t_h,n,Well", lambda well, x, t: ["ctrl", "Drug"][well]),
        ("x (µm)", "t_h", "n"),
    )
    both = read(text, *names)
    assert [(each.name, each.length_unit, each.time_unit) for each in both] == [
        ("Well ctrl", "µm", "h"),
        ("Well Drug", "µm", "h"),
    ]
    (chosen,) = read(text, *names, where={"well": "drug"})
    assert chosen.values.tolist() == both[1].values.tolist()
    assert [each.values.size for each in read(text, *names, series=[])] == [30]
    with pytest.raises(jp.InputError, match=r"no row has 'drag' under 'well'. Choose from: ctrl, drug"):
        read(text, *names, where={"well": "drag"})


@pytest.mark.parametrize(
    "other", [lambda well, x, t: density(x, t, well) / 10, lambda well, x, t: f"{well}/{t}"]
)
def test_other_measurements_and_wells_that_were_seen_once_are_no_series(read, other):
    assert len(read(long_form("x,t,n,other", other), "x", "t", "n")) == 1


def test_a_series_of_standard_deviations_is_refused(read):
    with pytest.raises(jp.InputError, match="'kind SD' seems to sum up"):
        read(long_form("x,t,n,kind", lambda well, x, t: ["value", "SD"][well]), "x", "t", "n")


def test_a_radius_needs_its_symmetry(read):
    text = long_form("r_mm,t,n,well", wells=[0])
    with pytest.raises(jp.InputError, match="seems to be a radius"):
        read(text, "r_mm", "t", "n")
    assert (
        jp.invasion_problem(read(text, "r_mm", "t", "n", symmetry="spherical")).experiments[0].symmetry
        == "spherical"
    )


def test_profiles_that_end_at_the_colonys_edge_are_empty_beyond_it():
    position, time = np.array([(x, t) for t in range(4) for x in range(6 + 3 * t)], float).T
    (experiment,) = jp.invasion_problem(jp.InvasionData(np.full(time.size, 5.0), position, time)).experiments
    assert (experiment.values()[:, 1] > 0).tolist() == [True] * 9 + [False] * 6
    assert not experiment.inputs["first"][-50:].any()
