"""What a result came from: hashes of its problem, and the versions of the libraries."""

import hashlib
import platform
from importlib import metadata

import equinox as eqx
import jax
import numpy as np

import jaxpde
from jaxpde.problem.experiment import Experiment
from jaxpde.problem.problem import Problem

_LIBRARIES = ("jax", "jaxlib", "numpy", "scipy", "equinox", "evosax", "optax", "optimistix", "blackjax")


def data_hash(experiment: Experiment) -> str:
    """A hash of the values that enter the likelihood, and of their places in the array."""
    used = np.where(experiment.used, np.asarray(experiment.data, dtype=float), np.nan)
    digest = hashlib.sha256(repr(used.shape).encode())
    digest.update(np.ascontiguousarray(used).data)
    return digest.hexdigest()


def problem_hash(problem: Problem) -> str:
    """A hash of a problem's data, masks, inputs, noise models and ranges, and of a user's model file."""
    digest = hashlib.sha256()
    for path in problem.files:
        if path.suffix == ".py":
            digest.update(path.read_bytes())
    for experiment in problem.experiments:
        digest.update(repr((experiment.noise, getattr(experiment.predict, "regulation", None))).encode())
    arrays = [(each.values(), each.weights, each.setting) for each in problem.experiments], problem.penalties
    for array in filter(eqx.is_array, jax.tree.leaves(arrays)):
        digest.update(np.ascontiguousarray(array).data)
    digest.update(_ranges(problem))
    return digest.hexdigest()


def ranges_hash(problem: Problem) -> str:
    """A hash of the parameters' names, bounds and fixed values."""
    return hashlib.sha256(_ranges(problem)).hexdigest()


def _ranges(problem: Problem) -> bytes:
    return b"".join(
        name.encode()
        + np.stack([parameter.lower, parameter.upper, parameter.value]).astype(np.float32).tobytes()
        for name, _, parameter, _ in problem.layout.blocks
    )


def versions() -> dict[str, str]:
    own = {"jaxpde": jaxpde.__version__, "python": platform.python_version()}
    machine = {"system": f"{platform.system()} {platform.machine()}", "device": jax.devices()[0].device_kind}
    return own | {name: metadata.version(name) for name in _LIBRARIES} | machine
