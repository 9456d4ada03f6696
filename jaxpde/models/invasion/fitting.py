"""The problem of fitting how cells spread from a first frame."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from jaxpde.errors import InputError, located, unknown
from jaxpde.findings import note
from jaxpde.io.units import MICROMETRES, SECONDS
from jaxpde.models.invasion.data import InvasionData
from jaxpde.models.invasion.equations import Equation, Invasion
from jaxpde.models.invasion.first_frame import CLEAR
from jaxpde.models.invasion.model import InvasionModel
from jaxpde.models.invasion.series import Series, from_movie, from_profiles, movie_times, rows_of
from jaxpde.models.invasion.units import common_unit
from jaxpde.models.lines import stretch_of
from jaxpde.problem.experiment import Experiment
from jaxpde.problem.image import Image
from jaxpde.problem.noise import Noise
from jaxpde.problem.noise_models import Normal
from jaxpde.problem.parameter import Gaussian, Parameter
from jaxpde.problem.problem import Problem
from jaxpde.text import listed

_IN_WORDS = {
    "fisher": "Fisher's equation: diffusion and logistic growth",
    "porous": "the porous Fisher equation: diffusion that rises as a power of the density, and logistic growth",
    "richards": "diffusion with the growth law of Richards",
}
_NO_NOISE = 1e-5  # of the highest level
_FAINT = 0.003  # of the highest level: a tail that begins below it is not worth a parameter
_TAIL_SHAPE = 0.2  # by so much the slope of a tail of another shape may differ
_DARKEST = 1e-4  # of the highest level: the least that is predicted for noise on a log scale


def invasion_problem(
    data: InvasionData | Sequence[InvasionData],
    *,
    equation: Equation = "fisher",
    time_unit: str | None = None,
    noise: Noise | None = None,
) -> Problem:
    """The problem of fitting `D`, `r` and `K` to all the `data`, each of which starts from its own first frame.

    - `equation`: `"fisher"`; `"porous"`, which adds `m`; or `"richards"`, which adds `gamma`.
    - `time_unit`: that of the results, such as `"h"`. By default that of the first of the data to state one.
    - `noise`: by default `Normal()`.

    For example:

        fit(invasion_problem(InvasionData(density, position, time), equation="porous"))
    """
    if equation not in _IN_WORDS:
        raise unknown("equation", equation, _IN_WORDS)
    given = [_checked(each) for each in ([data] if isinstance(data, InvasionData) else data)]
    if not given:
        raise InputError("a problem needs at least one experiment.")
    has_movie = any(isinstance(each.values, Image) for each in given)
    length_unit, lengths = common_unit(
        [each.length_unit for each in given], "µm" if has_movie else None, MICROMETRES
    )
    time_unit, times = common_unit([each.time_unit for each in given], time_unit, SECONDS)
    series: dict[str, Series] = {}
    for index, each in enumerate(given):
        name = each.name or f"experiment {index + 1}"
        with located(name := f"{name} ({index + 1})" if name in series else name):
            series[name] = _series(each, lengths[index], times[index])
    noise = noise or Normal()
    experiments = [_experiment(name, own, equation, noise) for name, own in series.items()]
    shared = _parameters(list(series.values()), equation)
    if has_movie and len(given) > 1:  # whose brightness may differ
        del shared["K"]
        for experiment, own in zip(experiments, series.values(), strict=True):
            experiment.parameters["K"] = _capacity([own])
    notes = [finding.about(name) for name, own in series.items() for finding in own.notes]
    backgrounds = list(map(_background, series.values(), given))
    _add_own(experiments, "background", backgrounds)
    _add_own(experiments, "stray", list(map(_stray, series.values(), backgrounds)))
    _add_own(experiments, "tail", [_tail(own, noise) for own in series.values()])
    if fitted := [name for name, own in zip(series, backgrounds, strict=True) if own.free]:
        text = (
            f"The first frame is nowhere 0 in {listed(fitted)}, so the fit finds how much of its lowest level "
            "is background, and how much is cells. If the values count only cells, give background = 0."
        )
        notes.append(note("assumed", text))
    if fixed := [name for name, own in zip(series, backgrounds, strict=True) if abs(own.value) > 0]:
        notes.append(note("assumed", f"The background is the level of the empty region in {listed(fixed)}."))
    if any(len({bool(getattr(each, key)) for each in given}) > 1 for key in ("length_unit", "time_unit")):
        notes.append(note("assumed", "Data that state no unit are taken to be in those of the results."))
    return Problem(
        shared,
        experiments,
        model=InvasionModel(series, length_unit, time_unit),
        notes=notes,
        units=_units(length_unit, time_unit),
        description=f"The model is {_IN_WORDS[equation]}, in a closed domain, from the first frame.",
    )


def _checked(data: InvasionData) -> InvasionData:
    if not isinstance(data, InvasionData):
        raise InputError("wrap each movie, or each series of profiles, as InvasionData(...).")
    if data.missing not in (None, "empty", "unknown"):
        raise unknown("meaning of missing", data.missing, ["empty", "unknown"])
    if data.background is not None and np.isinf(data.background).any():
        raise InputError("the background must be finite.")
    if not isinstance(data.values, Image):
        return data
    if data.position is not None or data.length_unit:
        raise InputError("a movie's positions follow from its pixel size, in µm. Give no others.")
    if data.time_unit and data.time is None:
        raise InputError(
            "a movie's own times are in seconds. For results in another unit, use the problem's time_unit."
        )
    return dataclasses.replace(data, length_unit="µm", time_unit=data.time_unit or "s")


def _series(data: InvasionData, length: float, duration: float) -> Series:
    """`length` and `duration` are the data's units in those of the problem."""
    if isinstance(data.values, Image):
        return from_movie(data, data.values, duration * movie_times(data, data.values))
    position, time, values = rows_of(data)
    domain = None if data.domain is None else length * stretch_of("domain", data.domain)
    return from_profiles(data, length * position, duration * time, values, domain)


def _experiment(name: str, series: Series, equation: Equation, noise: Noise) -> Experiment:
    return Experiment(
        Invasion(equation),
        series.data,
        inputs=series.inputs | {"lift": _DARKEST * series.top if noise.log else 0.0},
        noise=noise,
        mask=series.used,
        positions=series.positions,
        grid=series.grid,
        remeasure=series.start.remeasure,
        name=name,
    )


def _parameters(series: Sequence[Series], equation: Equation) -> dict[str, Parameter]:
    """Starts are such that the cells double a few times, and spread over a small part of the field."""
    duration = max(np.ptp(each.inputs["times"]) for each in series)
    step, extent = min(each.step for each in series), max(each.grid.extent.max() for each in series)
    lower, upper, *start = np.array([step / 100, 3 * extent, extent / 100, extent / 10]) ** 2 / duration
    parameters = {
        "D": Parameter(lower, upper, start=(start[0], start[1])),
        "r": Parameter(1e-4 / duration, 300 / duration, start=(0.5 / duration, 5 / duration)),
        "K": _capacity(series),
    }
    if equation == "porous":
        parameters["m"] = Parameter(0, 8, start=(0.2, 2))
    if equation == "richards":
        parameters["gamma"] = Parameter(0.02, 50, start=(0.5, 3))
    return parameters


def _capacity(series: Sequence[Series]) -> Parameter:
    """The first frame's floor may be background, or cells."""
    top = max(each.top - min(each.inputs["floor"], 0) for each in series)
    contrast = max(top / 1000, *(each.top - each.inputs["floor"] for each in series))
    return Parameter(contrast / 100, 1000 * top, start=(0.7 * contrast, 1.5 * top))


def _background(series: Series, data: InvasionData) -> Parameter:
    """A first frame's floor is cells, background, or some of each. Cells multiply, so later frames tell."""
    frame = series.start.frame
    if frame.floor <= 0 or series.start.is_floor_empty:
        return Parameter(value=frame.floor)
    if data.background is not None:
        return Parameter(value=0)
    lowest = -CLEAR * frame.floor_error  # there may be more cells than the noise let the floor show
    return Parameter(lowest, frame.floor, start=(frame.floor, frame.floor), unit=series.top)


def _stray(series: Series, background: Parameter) -> Parameter:
    """Cells too sparse to show in the first frame's noise would fill the empty region, and pass for motion."""
    error = series.start.frame.floor_error
    if background.free or series.start.is_floor_empty or error <= _NO_NOISE * series.top:
        return Parameter(value=0)
    return Parameter(0, 2 * CLEAR * error, start=(0, 0), unit=series.top)


def _tail(series: Series, noise: Noise) -> Parameter:
    """A tail pulls its front along. So later frames tell more of it than the first, whose noise hides it."""
    frame = series.start.frame
    is_hidden = frame.tail_length > series.step / 2 and frame.cells[frame.depth > 0].max() > _FAINT * series.top
    if not is_hidden or not noise.is_likelihood:
        return Parameter(value=0)
    prior = Gaussian(0, np.hypot(frame.tail_error / frame.tail_length, _TAIL_SHAPE))
    return Parameter(-5, 1, start=(-0.1, 0.1), unit=5, prior=prior)


def _add_own(experiments: Sequence[Experiment], name: str, parameters: Sequence[Parameter]) -> None:
    """Give each experiment its parameter, unless all are fixed at 0."""
    if any(each.value != 0 for each in parameters):
        for experiment, parameter in zip(experiments, parameters, strict=True):
            experiment.parameters[name] = parameter


def _units(length: str | None, time: str | None) -> dict[str, str]:
    units = {"r": f"1/{time}", "doubling_time": time} if time else {}
    if length and time:
        units |= {"D": f"{length}²/{time}", "front_speed": f"{length}/{time}"}
    return units
