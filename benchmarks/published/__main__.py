"""Repeats other labs' fits from random starts, and prints their values beside jaxpde's."""

import argparse
import os
import tempfile
from functools import partial
from pathlib import Path

from benchmarks.common import machine, with_cache
from benchmarks.published import cell_cycle, cortical_flow, scratch, tissues

PARTS = {"scratch": scratch, "tissues": tissues, "cell-cycle": cell_cycle, "cortical-flow": cortical_flow}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parts = parser.add_subparsers(dest="part", required=True)
    for name, module in PARTS.items():
        module.add_options(parts.add_parser(name, help=module.__doc__, description=module.__doc__))
    options = vars(parser.parse_args())
    if not os.environ.get("JAXPDE_DATA"):
        parser.error("JAXPDE_DATA must name the folder of real data.")
    # As in benchmarks.speed.
    os.environ.update(OPENBLAS_NUM_THREADS="1", MALLOC_TOP_PAD_=str(2**28))
    print(machine(), flush=True)
    run = partial(PARTS[options.pop("part")].run, Path(os.environ["JAXPDE_DATA"]), **options)
    with tempfile.TemporaryDirectory() as empty:
        with_cache(empty, run)


if __name__ == "__main__":
    main()
