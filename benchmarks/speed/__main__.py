"""Times jaxpde beside its peers, and prints each ratio with its target. It takes about half an hour."""

import argparse
import os
from functools import partial

from benchmarks.common import in_new_process, machine
from benchmarks.speed import beside_diffrax, circuits, cores, gradients, images, own_fits, solvers, steppers

# Each job, and whether it runs on one core.
JOBS = {
    **{
        name.replace("_", "-"): (partial(own_fits.beside_scipy, name), False)
        for name in ("fisher", "stiff", "steady", "movie", "two_species", "ode", "flow", "taxis")
    },
    "shapes": (own_fits.shapes, False),
    "sampling": (own_fits.sampling, False),
    "ode-solvers": (beside_diffrax.well_mixed, True),
    "circuit-solvers": (beside_diffrax.circuits, True),
    "steppers": (steppers.beside_diffrax, True),
    "image": (images.beside_numpy, False),
    "process": (images.as_a_process, False),
    "sparse": (images.beside_sparse_lu, False),
    "profiles": (images.profiles, False),
    "evaluations": (circuits.evaluations, True),
    "circuits": (circuits.time_to_goal, True),
    "turing": (solvers.turing, False),
    "mask": (solvers.steady_state, False),
    "gradients": (gradients.against_values, True),
    "cores": (cores.two_against_one, False),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", help=f"by default all of {', '.join(JOBS)}")
    parser.add_argument("--device", choices=["cpu", "gpu"], default="cpu", help="jaxpde's; peers use the CPU")
    parser.add_argument("--seed", type=int, default=1, help="of the data and the starts")
    options = parser.parse_args()
    if unknown := set(options.jobs) - set(JOBS):
        parser.error(f"unknown jobs: {', '.join(unknown)}")
    os.environ["JAX_PLATFORMS"] = "cpu" if options.device == "cpu" else "cuda"
    # One thread for each process, and a heap that is not handed back after every temporary array.
    os.environ.update(
        OPENBLAS_NUM_THREADS="1", MALLOC_TOP_PAD_=str(2**28), XLA_PYTHON_CLIENT_PREALLOCATE="false"
    )
    print(
        f"{machine()}; on the {options.device.upper()}\n\n"
        f"| Job | jaxpde | Peer | Ratio | Target | |\n{'|---' * 6}|"
    )
    for job, is_alone in (JOBS[name] for name in options.jobs or JOBS):
        for row in in_new_process(job, options.seed, cores=1 if is_alone else None):
            print(row, flush=True)


if __name__ == "__main__":
    main()
