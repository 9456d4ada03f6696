"""What a result came from: hashes of its problem, and the versions of the libraries."""

import hashlib
import platform
from functools import cache
from importlib import metadata

import equinox as eqx
import jax
import numpy as np

import jaxpde
from jaxpde.problem.experiment import Experiment
from jaxpde.problem.problem import Problem
from jaxpde.results.record import Identity

_LIBRARIES = ("jax", "jaxlib", "numpy", "scipy", "equinox", "evosax", "optax", "optimistix", "blackjax")


def data_hash(experiment: Experiment) -> str:
    """A hash of the values that enter the likelihood, and of their places in the array."""
    used = np.where(experiment.used, np.asarray(experiment.data, dtype=float), np.nan)
    digest = hashlib.sha256(repr(used.shape).encode())
    digest.update(np.ascontiguousarray(used).data)
    return digest.hexdigest()


def hashes_of(problem: Problem) -> Identity:
    """Of all that can change an answer, apart from the code of a model that was built in Python."""
    data_and_ranges, ranges = _data_and_ranges_hash(problem), _ranges_hash(problem)
    digest = hashlib.sha256(f"{data_and_ranges}{ranges}".encode())
    for _, _, parameter, _ in problem.layout.blocks:
        digest.update(
            _rounded([parameter.quantile(np.full(parameter.free.sum(), share)) for share in (0.1, 0.9)])
        )
        digest.update(_rounded([parameter.units()]))
    for each in problem.experiments:
        saturation = each.image.saturation if each.image else None
        digest.update(repr((np.asarray(each.data).dtype.kind == "f", each.data.shape, saturation)).encode())
        digest.update(_rounded((each.noise, each.predict)))
    return Identity(
        problem_sha256=digest.hexdigest(), data_and_ranges_sha256=data_and_ranges, ranges_sha256=ranges
    )


def _data_and_ranges_hash(problem: Problem) -> str:
    """With masks, inputs, noise models and model files. Format 1 knew a problem by it, so it must stay."""
    digest = hashlib.sha256()
    for path in problem.files:
        if path.suffix == ".py":
            digest.update(path.read_bytes())
    for experiment in problem.experiments:
        digest.update(repr((experiment.noise, getattr(experiment.predict, "regulation", None))).encode())
    arrays = [(each.values(), each.weights, each.setting) for each in problem.experiments], problem.penalties
    for array in filter(eqx.is_array, jax.tree.leaves(arrays)):
        digest.update(np.ascontiguousarray(array).data)
    digest.update(_ranges(problem) + _symmetries(problem))
    return digest.hexdigest()


def _ranges_hash(problem: Problem) -> str:
    """With the scales, the priors and the positions: all that shapes an interval, and no probe shows."""
    digest = hashlib.sha256(_ranges(problem))
    digest.update(_rounded((problem.layout.coordinates.is_log, problem.full.priors)))
    digest.update(_rounded([each.positions for each in problem.experiments]))
    return digest.hexdigest()


def _ranges(problem: Problem) -> bytes:
    return b"".join(
        name.encode() + _rounded([parameter.lower, parameter.upper, parameter.value])
        for name, _, parameter, _ in problem.layout.blocks
    )


def _symmetries(problem: Problem) -> bytes:
    """Nothing for a problem without any, whose hashes older folders hold."""
    symmetries = [each.symmetry for each in problem.experiments]
    return repr(symmetries).encode() if any(symmetries) else b""


def _rounded(tree: object) -> bytes:
    """Its arrays in single precision, so that the last bits of a computed range do not matter."""
    return b"".join(
        np.asarray(array, np.float32).tobytes() for array in jax.tree.leaves(tree) if eqx.is_array(array)
    )


def versions() -> dict[str, str]:
    own = {"jaxpde": jaxpde.__version__, "python": platform.python_version()}
    machine = {"system": f"{platform.system()} {platform.machine()}", "device": jax.devices()[0].device_kind}
    return own | _library_versions() | machine


@cache
def _library_versions() -> dict[str, str]:
    return {name: metadata.version(name) for name in _LIBRARIES}
