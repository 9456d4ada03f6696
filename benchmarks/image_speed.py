"""Times a 20-start fit of the standard image beside NumPy, from the same starts and on the same cores."""

import argparse
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np

import jaxpde as jp
from benchmarks.common import machine, timed
from benchmarks.peers.numpy_ccl21 import NumpyCcl21

STARTS = 20


def main() -> None:
    from jaxpde.optimize.starts import latin_hypercube

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1, help="of the image and the starts")
    seed = parser.parse_args().seed
    made = jp.artificial_image(seed=seed)

    def fit() -> jp.FitResult:
        return jp.fit(
            jp.ccl21_problem(made.image, made.vessels, noise=jp.OutlierMixture()),
            starts=STARTS,
            seed=seed,
            progress=False,
        )

    _, cold = timed(fit)
    result, warm = timed(fit, repeats=3)

    peer, layout = NumpyCcl21(made.image.values, made.vessels > 0, border=40), result.problem.layout
    np.testing.assert_allclose(peer.value_and_gradient(result.x)[0], result.objective, rtol=1e-10)
    minimise = partial(peer.minimise, bounds=np.transpose(layout.box[:2]))
    starts = latin_hypercube(layout, STARTS, seed)
    # A process on each core, with a heap that is not handed back after every temporary array.
    os.environ.update(OPENBLAS_NUM_THREADS="1", MALLOC_TOP_PAD_=str(2**28))
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:
        list(pool.map(peer.value_and_gradient, starts))
        ends, peer_seconds = timed(lambda: list(pool.map(minimise, starts)), repeats=2)

    values = np.array([end.fun for end in ends])
    print(machine())
    print(f"{'':8}{'seconds':>9}{'best':>14}{'starts at best':>16}")
    print(f"{'jaxpde':8}{warm:9.2f}{result.objective:14.3f}{result.starts_at_best:16}")
    print(f"{'NumPy':8}{peer_seconds:9.2f}{values.min():14.3f}{np.sum(values < result.objective + 0.5):16}")
    print(f"Ratio {peer_seconds / warm:.1f}. The first fit took {cold:.1f} s with compiling.")
    default = jp.ccl21_problem(made.image, made.vessels)
    _, seconds = timed(lambda: jp.fit(default, starts=STARTS, seed=seed, progress=False), repeats=3)
    print(f"With the default noise model, SpotMixture: {seconds:.2f} s.")
    print(f"NumPy took {np.mean([end.nfev for end in ends]):.0f} evaluations a start.")


if __name__ == "__main__":
    main()
