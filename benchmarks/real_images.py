"""Fits the real FRAP series and Bicoid gradients in the folder that JAXPDE_DATA names."""

import os
import tempfile
from pathlib import Path

from benchmarks.common import machine, run_fit

BILAYER = (
    "image = '{0}/frap_bilayer/popc-b1.tif'\npixel_size = 0.556\npre_bleach = 1\ntimes = [0, 35, 90, 173, 291]"
)
NUCLEUS = (
    "image = '{0}/frap_nucleus'\npre_bleach = 10\ninterval = 0.112\ndomain = '{0}/frap_nucleus/rois.zip:T'"
)
EMBRYO = "table = '{{0}}/flyex/{}.txt'\nposition = 'A-P'\nvalue = 'bcd'"


def frap(kinetics: str, keys: str) -> str:
    return f"model = 'frap'\noptions.kinetics = '{kinetics}'\n[[experiment]]\n{keys}"


PROBLEMS = {
    **{f"bilayer, {kinetics}": frap(kinetics, BILAYER) for kinetics in ("diffusion", "immobile")},
    **{f"nucleus, {kinetics}": frap(kinetics, NUCLEUS) for kinetics in ("diffusion", "immobile", "binding")},
    **{name: "model = 'gradient'\n[[experiment]]\n" + EMBRYO.format(name) for name in ("ab16", "ac21", "bd3")},
}


def main() -> None:
    print(machine())
    for name, text in PROBLEMS.items():
        with tempfile.TemporaryDirectory() as scratch:
            file = Path(scratch, "problem.toml")
            file.write_text(text.format(Path(os.environ["JAXPDE_DATA"]).resolve()))
            summary, (seconds, *_) = run_fit(
                "fit", file, out=Path(scratch, "run"), cache=Path(scratch, "cache")
            )
        values = (f"{key} {value:.3g}" for key, value in summary["parameters"].items() if key != "scale")
        print(f"{name}, {seconds:.0f} s, BIC {summary['bic']:.0f}:", ", ".join(values), flush=True)


if __name__ == "__main__":
    main()
