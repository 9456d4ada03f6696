"""Twenty starts on the standard image with the paper's mixture, and all profiles of that fit."""

import multiprocessing
import pickle
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np

import jaxpde as jp
from benchmarks.common import run_fit, timed
from benchmarks.peers.numpy_ccl21 import NumpyCcl21, SparseCcl21
from benchmarks.peers.with_pypesto import fides_starts, pypesto_intervals
from benchmarks.speed.row import Row

STARTS = 20

_OURS = """
import sys, jaxpde as jp
image, vessels = jp.read_image("image.tif"), jp.read_mask("vessels.tif")
problem = jp.ccl21_problem(image, vessels, noise=jp.OutlierMixture())
print(jp.fit(problem, seed=int(sys.argv[1]), refine=False, progress=False).objective)
"""
_THEIRS = """
import multiprocessing, pickle, tifffile
from benchmarks.peers.numpy_ccl21 import NumpyCcl21
peer = NumpyCcl21(tifffile.imread("image.tif").astype(float), tifffile.imread("vessels.tif") > 0, border=40)
starts, bounds = pickle.load(open("starts", "rb"))
def minimise(start):
    return peer.minimise(start, bounds).fun
print(min(multiprocessing.get_context("fork").Pool().map(minimise, starts, 1)))
"""


class _Standard:
    def __init__(self, seed: int):
        from jaxpde.optimize.starts import latin_hypercube

        self.seed, self.made = seed, jp.artificial_image(seed=seed)
        self.arrays = self.made.image.values, self.made.vessels > 0, 40
        layout = self.problem().layout
        self.starts, self.bounds = latin_hypercube(layout, STARTS, seed), np.transpose(layout.box[:2])

    def problem(self) -> "jp.Problem":
        return jp.ccl21_problem(self.made.image, self.made.vessels, noise=jp.OutlierMixture())

    def fit(self) -> "jp.FitResult":
        return jp.fit(self.problem(), starts=STARTS, seed=self.seed, progress=False)


def beside_numpy(seed: int) -> list[Row]:
    standard = _Standard(seed)
    result, ours = timed(standard.fit, repeats=4)
    peer = NumpyCcl21(*standard.arrays)
    np.testing.assert_allclose(peer.value_and_gradient(result.x)[0], result.objective, rtol=1e-10)
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:
        list(pool.map(peer.value_and_gradient, standard.starts))
        minimise = partial(peer.minimise, bounds=standard.bounds)
        ends, theirs = timed(lambda: list(pool.map(minimise, standard.starts)), repeats=2)
    reached = sum(end.fun < result.objective + 0.5 for end in ends)
    note = f"{result.starts_at_best} and {reached} starts reach the same optimum"
    return [Row("Image fit, compiled; NumPy", ours, theirs, 10, note)]


def as_a_process(seed: int) -> list[Row]:
    standard = _Standard(seed)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        jp.write_image(folder / "image.tif", standard.made.image, 1.0)
        jp.write_image(folder / "vessels.tif", standard.made.vessels.astype(np.uint8), 1.0)
        (folder / "starts").write_bytes(pickle.dumps((standard.starts, standard.bounds)))
        keys = "image = 'image.tif'\nvessels = 'vessels.tif'"
        (folder / "ear.toml").write_text(f"model = 'ccl21'\nnoise = 'mixture'\n[[experiment]]\n{keys}")

        def run(script: str) -> float:
            command = [sys.executable, "-c", f"import os, benchmarks; os.chdir({scratch!r}){script}", str(seed)]
            return float(subprocess.run(command, capture_output=True, check=True).stdout)

        (found, ours), (best, theirs) = (timed(partial(run, script), repeats=2) for script in (_OURS, _THEIRS))
        assert abs(found - best) < 0.5
        cold, warm = (
            run_fit("fit", folder / "ear.toml", out=folder / name, cache=folder / "cache")[1] for name in "ab"
        )
    note = f"`jaxpde fit`, with its checks, errors and report: {cold.seconds:.1f} s, then {warm.seconds:.1f} s"
    return [Row("Image fit, as a process with an empty cache; NumPy", ours, theirs, 2, note)]


def beside_sparse_lu(seed: int) -> list[Row]:
    standard, count = _Standard(seed), multiprocessing.cpu_count()
    result, ours = timed(standard.fit, repeats=4)
    peer = SparseCcl21(*standard.arrays)
    np.testing.assert_allclose(
        *(each.value_and_gradient(standard.starts[0])[1] for each in (peer, NumpyCcl21(*standard.arrays))),
        rtol=1e-6,
    )
    values, seconds = timed(lambda: fides_starts(peer, standard.starts[:count], standard.bounds))
    note = f"scaled from {len(values)} starts; {np.sum(values < result.objective + 0.5)} at the optimum"
    return [
        Row(
            "Image fit, compiled; pyPESTO with fides on a sparse LU",
            ours,
            seconds * STARTS / len(values),
            500,
            note,
        )
    ]


def profiles(seed: int) -> list[Row]:
    standard = _Standard(seed)
    result = standard.fit()
    found, ours = timed(lambda: jp.profile(result, adjust=False, progress=False), repeats=3)
    ends, theirs = pypesto_intervals(
        NumpyCcl21(*standard.arrays).value_and_gradient, result.x, *standard.bounds.T
    )
    ends = np.where(result.problem.layout.coordinates.is_log[:, None], np.exp(ends), ends)
    gaps = np.abs([interval[:2] for interval in found.intervals().values()] - ends).max(axis=1) / np.ptp(
        ends, axis=1
    )
    note = f"all ends agree within {gaps.max():.1%} of their interval's width"
    return [Row("All eight profiles; pyPESTO on the NumPy objective", ours, theirs, 10, note)]
