import linecache

import numpy as np
import pytest

import jaxpde as jp

MODEL = """\
import math
import jax.numpy as jnp
import numpy as np
import jaxpde as jp

def predict(p, setting):
    def reaction(u, x, t):
        rate = p["k"] * u["free"]
        return {"free": -rate, "bound": rate}

    first = {"free": 1.0}
    pde = jp.ReactionDiffusion({"free": 1.0, "bound": 0}, reaction=reaction)
    solution = jp.time_course(pde, first, [1.0], setting)
    return solution["bound"]

def build():
    experiment = jp.Experiment(predict, np.ones((1, 4)), grid=jp.Grid((4,)))
    return jp.Problem({"k": jp.Parameter(0.1, 10)}, [experiment], penalties=[lambda p: 0 * p["k"]])
"""
RATE = 'p["k"] * u["free"]'


@pytest.mark.parametrize(
    ("old", "new", "number", "advice"),
    [
        ('u["free"]', 'u["fre"]', 8, "Did you mean 'free'? Choose from: bound, free."),
        ('"bound": rate', '"Bound": rate', 9, "Did you mean 'bound'"),
        ('first = {"free"', 'first = {"fee"', 11, "Did you mean 'free'"),
        ('solution["bound"]', 'solution["bond"]', 14, "Did you mean 'bound'"),
        ("reaction(u, x, t)", "reaction(u)", 7, "takes 1 positional argument"),
        ('return {"free": -rate, "bound": rate}', "return rate", 7, "must return a dict"),
        (RATE, 'np.sum([1]) * np.tanh(u["free"])', 8, "Write jnp.tanh"),
        (RATE, 'math.exp(p["k"])', 8, "Write jnp.exp"),
        (RATE, "1 if t > 1 else 0", 8, "jnp.where"),
        (RATE, "t > 1 and t < 2", 8, "with &"),
        (RATE, 'max(p["k"], 1)', 8, "jnp.maximum"),
        (RATE, 'u["free"][0] = 0', 8, ".at[index].set"),
        (f"rate = {RATE}", "np.zeros(2)[0] = t", 8, ".at[index].set"),
        (RATE, 'u["free"][u["free"] > 0]', 8, "jnp.where(mask"),
        (RATE, "u * 2", 8, "pick one by its name"),
        ('0 * p["k"]', 'np.log(p["k"])', 18, "Write jnp.log"),
    ],
)
def test_a_mistake_is_quoted_with_what_to_write(cli, tmp_path, old, new, number, advice):
    source = MODEL.replace(old, new)
    (tmp_path / "own.py").write_text(source)
    (tmp_path / "a.toml").write_text('model = "own.py"')
    message = cli("fit", tmp_path / "a.toml", "--out", tmp_path / "run", status=2).stderr
    assert f"own.py, line {number}: `{source.splitlines()[number - 1].strip()}`" in message
    assert advice in message and len(message.splitlines()) == 1


def test_a_notebooks_cell_is_quoted(monkeypatch, tmp_path):
    source, file = MODEL.replace(RATE, 'np.exp(p["k"])'), str(tmp_path / "ipykernel_7" / "123.py")
    monkeypatch.setitem(linecache.cache, file, (len(source), None, source.splitlines(keepends=True), file))
    exec(compile(source, file, "exec"), cell := {})
    with pytest.raises(jp.InputError, match=r"a cell of the notebook, line 8: `rate = np.exp"):
        cell["build"]()


def test_a_model_that_returns_nothing_is_named():
    def predict(p, setting):
        pass

    with pytest.raises(jp.InputError, match=r"`def predict.*returns its result"):
        jp.Problem({}, [jp.Experiment(predict, np.arange(3.0))])


MOVING = """\
import jax.numpy as jnp
import numpy as np
import jaxpde as jp

def predict(p, setting):
    def crowded(u, x, t):
        return p["k"] * u["cells"]

    def flow(u, x, t):
        return (0.1 * u["signal"],)

    def chi(u, x, t):
        return 1 / (1 + u["signal"])

    pde = jp.ReactionDiffusion(
        {"cells": crowded, "signal": 1.0},
        velocity={"cells": flow},
        taxis={"cells": {"signal": chi}},
        growth=lambda t: 1 + t,
    )
    return jp.time_course(pde, {"cells": 1.0}, [1.0], setting)["cells"]

def build():
    experiment = jp.Experiment(predict, np.ones((1, 4)), grid=jp.Grid((4,)))
    return jp.Problem({"k": jp.Parameter(0.1, 10)}, [experiment])
"""


@pytest.mark.parametrize(
    ("old", "new", "number", "advice"),
    [
        ('* u["cells"]', '* np.exp(u["cells"])', 7, "Write jnp.exp"),
        ("crowded(u, x, t)", "crowded(u)", 6, "functions of (u, x, t)"),
        ('return p["k"]', 'p["k"]', 6, "got None"),
        ('(0.1 * u["signal"],)', "(1.0, 2.0)", 9, "for each of the grid's 1 axes"),
        ('1 / (1 + u["signal"])', "u", 12, "one number or field"),
        ('{"signal": chi}', '{"signl": chi}', 18, "Did you mean 'signal'"),
        ("lambda t:", "lambda u, x, t:", 19, "growth of t"),
    ],
)
def test_a_mistake_in_a_term_of_transport_is_quoted_too(tmp_path, old, new, number, advice):
    (tmp_path / "own.py").write_text(MOVING.replace(old, new))
    (tmp_path / "a.toml").write_text('model = "own.py"')
    with pytest.raises(jp.InputError, match=f"own.py, line {number}: ") as raised:
        jp.read_problem(tmp_path / "a.toml")
    assert advice in str(raised.value)
