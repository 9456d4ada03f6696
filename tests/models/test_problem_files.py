import re
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import jaxpde as jp
from jaxpde.models.registry import by_template

MODELS = list(by_template())

VALUES = [
    "0",
    "-1",
    "1e400",
    "nan",
    "true",
    '""',
    '"x"',
    '"."',
    "[]",
    "[1, 2]",
    '[[1], "a"]',
    "{}",
    "{ a = 1 }",
]
VALUES += ["1979-05-27", "1e-300", "9" * 18, '"image.tif"', '"table.csv"', '"frames.tif"', '"a.zip:b"']


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """The files that the templates name."""
    folder = tmp_path_factory.mktemp("inputs")
    made = jp.artificial_image((24, 24), pixel_size=8.0, spots=0, dtype=np.uint16)
    y, x = np.indices((24, 24)) - 12
    frames = [100 - 60 * (time > 0) * np.exp(-(x**2 + y**2) / (9 + 5 * time)) for time in range(4)]
    images = {"image": made.image, "frames": np.uint16(frames), "vessels": np.uint8(made.vessels)}
    for name, values in (images | {"exclude": np.uint8(x == 0), "domain": np.uint8(x < 11)}).items():
        jp.write_image(folder / f"{name}.tif", values, 8.0, interval=1)
    (folder / "table.csv").write_text("position,intensity\n" + "".join(f"{n},{99 / n}\n" for n in range(1, 9)))
    rows = "".join(f"{time},{place},{place + time},{9 - place}\n" for time in range(3) for place in range(5))
    (folder / "expression.csv").write_text("time,position,a,b\n" + rows)
    rows = "".join(f"control,1,{time},{x},{9 * (x < 4 + time)}\n" for time in range(3) for x in range(9))
    (folder / "profiles.csv").write_text("treatment,replicate,time,position,density\n" + rows)
    return folder


def switched_on(text):
    return re.sub(r"^# (\w+ = )", r"\1", text, flags=re.MULTILINE)


@pytest.fixture(scope="module")
def templates(cli, folder):
    for model in MODELS:
        cli("init", model, "--out", folder / f"{model}.toml")
    return {model: (folder / f"{model}.toml").read_text(encoding="utf-8") for model in MODELS}


@pytest.mark.parametrize("model", MODELS)
def test_a_template_is_a_problem_as_it_stands_and_with_every_line_switched_on(cli, folder, templates, model):
    plain = jp.read_problem(folder / f"{model}.toml")
    (folder / "all.toml").write_text(switched_on(templates[model]).replace("size = 1.0", "size = 8"), "utf-8")
    assert jp.read_problem(folder / "all.toml").layout.names == plain.layout.names
    assert "exists" in cli("init", model, "--out", folder / f"{model}.toml", status=2).stderr


@settings(max_examples=150)
@given(model=st.sampled_from(list(MODELS)), data=st.data())
def test_a_damaged_problem_file_gives_only_the_packages_error(folder, templates, model, data):
    lines = switched_on(templates[model]).replace("size = 1.0", "size = 8").splitlines()
    place = data.draw(st.sampled_from([place for place, line in enumerate(lines) if line and line[0] != "#"]))
    line, value = lines[place].split("  #")[0], data.draw(st.sampled_from(VALUES))
    cut = data.draw(st.integers(0, len(line)))
    changes = ["", line[:cut], line[:cut] + data.draw(st.text(max_size=2)) + line[cut + 1 :]]
    changes += [f"{line.split('=')[0]}= {value}", re.sub(r"= [\d.]+", f"= {value}", line, count=1)] * 3
    lines[place] = data.draw(st.sampled_from(changes))
    (folder / "damaged.toml").write_text("\n".join(lines), "utf-8")
    with suppress(jp.InputError):
        assert jp.read_problem(folder / "damaged.toml").n_data > 0
