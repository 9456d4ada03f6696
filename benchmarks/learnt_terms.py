"""How well do two networks recover the diffusion and the growth from artificial scratch assays?

python -m benchmarks.learnt_terms [--wells 16] [--seeds 1 2 3]
"""

import argparse
import time

from tests.support.learnt_terms import TRUTHS, definitions, largest_errors


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--wells", type=int, default=16, help="for each of the six seeding densities")
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    arguments, notebook = parser.parse_args(), definitions()
    print(
        "| Truth | Seed | Largest error of the diffusion | Of the growth | CPU seconds |\n|---|---|---|---|---|"
    )
    for seed in arguments.seeds:
        for truth in TRUTHS:
            began = time.process_time()
            errors = largest_errors(notebook, truth, wells=arguments.wells, seed=seed)
            seconds = time.process_time() - began
            print(
                f"| {truth} | {seed} | {errors['diffusion']:.1%} | {errors['growth']:.1%} | {seconds:.0f} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
