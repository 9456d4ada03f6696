"""Times every feature from the command line and from Python, at a usual size and at ten times that."""

import argparse
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas
import tifffile

import jaxpde as jp
from benchmarks.common import machine, run_command, run_fit, timed
from tests.support.artificial_frap import plain_series


def ccl21(folder: Path, shape: tuple[int, ...]) -> str:
    size = (512 / shape[-1],) * len(shape)
    made = jp.artificial_image(shape[-2:], pixel_size=size[0], spots=shape[-1] ** 2 // 800, dtype=np.uint16)
    image, vessels = np.broadcast_to(made.image, shape), np.broadcast_to(made.vessels, shape).astype(np.uint8)
    if len(shape) == 3:
        image = np.uint16(made.clean * np.random.default_rng(0).lognormal(0, 0.15, shape))
    jp.write_image(folder / "image.tif", image, size)
    jp.write_image(folder / "vessels.tif", vessels, size)
    noise = "noise = 'lognormal'\n" * (len(shape) == 3)
    files = "image = 'image.tif'\nvessels = 'vessels.tif'"
    return f"model = 'ccl21'\n{noise}options.border = 0\n[[experiment]]\n{files}"


def frap(folder: Path, count: int) -> str:
    frames = plain_series(count, seed=0)
    jp.write_image(folder / "frames.tif", frames, frames.grid.spacing, interval=frames.interval)
    return "model = 'frap'\noptions.kinetics = 'immobile'\n[[experiment]]\nimage = 'frames.tif'\npre_bleach = 1"


def gradient(folder: Path, count: int) -> str:
    points(count).to_csv(folder / "points.csv", index=False)
    return "model = 'gradient'\n[[experiment]]\ntable = 'points.csv'\nposition = 'x'\nvalue = 'level'"


def circuit(folder: Path, genes: int) -> str:
    """Bumps that grow and drift, which no circuit made."""
    random, (time, place) = np.random.default_rng(0), np.mgrid[0:60:7j, 0:50].reshape(2, -1)
    table = {"time": time, "position": place, "bcd": 100 * np.exp(-place / 20)}
    for gene in range(genes):
        bump = np.exp(-(((place - 50 * (gene + 0.5) / genes + time / 30) / 6) ** 2))
        table[f"g{gene}"] = (20 + 2 * time) * bump + random.uniform(0, 5, place.size)
    pandas.DataFrame(table).to_csv(folder / "genes.csv", index=False)
    return "model = 'circuit'\noptions.maternal = 'bcd'\n[[experiment]]\ntable = 'genes.csv'"


def points(count: int) -> pandas.DataFrame:
    random = np.random.default_rng(0)
    x = random.uniform(0, 100, count)
    return pandas.DataFrame({"x": x, "level": (200 * np.exp(-x / 25) + 10) * random.lognormal(0, 0.1, count)})


# Each case's writer, its size, and the commands that follow its fit.
FITS: dict[str, tuple[Callable[..., str], object, tuple[str, ...]]] = {
    "image of 509 × 487": (ccl21, (509, 487), ("profile", "sample", "report")),
    "image of 1609 × 1543": (ccl21, (1609, 1543), ("profile", "report")),
    "volume of 12 × 128²": (ccl21, (12, 128, 128), ()),
    "volume of 30 × 256²": (ccl21, (30, 256, 256), ()),
    "30 frames of 128²": (frap, 30, ("profile",)),
    "300 frames of 128²": (frap, 300, ()),
    "2,000 points": (gradient, 2000, ("profile", "sample")),
    "20,000 points": (gradient, 20_000, ()),
    "4 genes": (circuit, 4, ("report",)),
    "12 genes": (circuit, 12, ()),
}


def time_fit(name: str, folder: Path) -> None:
    write, size, commands = FITS[name]
    (file := folder / "problem.toml").write_text(write(folder, size))
    starts, cache = 4 if write is circuit else 20, folder / "cache"
    cold, warm = (run_fit("fit", file, "--starts", starts, out=folder / run, cache=cache)[1] for run in "ab")
    problem = jp.read_problem(file)
    seconds = min(jp.fit(problem, starts=starts, progress=False).seconds.total for _ in range(2))
    later = [
        f"`{command}` {run_command(command, folder / 'b', cache=cache).seconds:.1f}" for command in commands
    ]
    print(
        f"| {name} | {cold.seconds:.1f} | {warm.seconds:.1f} | {seconds:.2f} | "
        f"{cold.gigabytes:.1f} | {', '.join(later)} |",
        flush=True,
    )


def time_reading(folder: Path) -> None:
    for scale in (1, 10):
        points(100_000 * scale).to_csv(folder / "a.csv", index=False)
        points(10_000 * scale).to_excel(folder / "a.xlsx", index=False)
        (frames := folder / f"frames{scale}").mkdir()
        for number in range(300 * scale):
            tifffile.imwrite(frames / f"t{number}.tif", np.full((256, 256), number, np.uint16))
        for name, read in {
            f"{100_000 * scale:,} rows of CSV": lambda: jp.read_columns(folder / "a.csv", "x", "level"),
            f"{10_000 * scale:,} rows of Excel": lambda: jp.read_columns(folder / "a.xlsx", "x", "level"),
            f"{300 * scale:,} TIFF files of 256²": lambda frames=frames: jp.read_frames(frames, pixel_size=1),
        }.items():
            print(f"Reading {name}: {timed(read, repeats=2)[1]:.2f} s", flush=True)


def time_demos(folder: Path) -> None:
    print(f"--help: {min(run_command('--help').seconds for _ in range(5)):.2f} s")
    for demo in ("ccl21", "gap-genes"):
        runs = [run_fit("demo", demo, out=folder / f"{demo}{run}", cache=folder / "cache")[1] for run in "aba"]
        print(
            f"demo {demo}: cold {runs[0].seconds:.1f} s, warm {runs[1].seconds:.1f} s, "
            f"again in the same folder {runs[2].seconds:.1f} s",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="only the cases with one of these in their names")
    words = parser.parse_args().words or [""]
    cases = {"demos": time_demos, "reading": time_reading} | {
        name: lambda folder, name=name: time_fit(name, folder) for name in FITS
    }
    print(machine(), "Fits: | cold | warm | in Python, compiled | GB | later commands |", sep="\n")
    for name, case in cases.items():
        if any(word in name for word in words):
            with tempfile.TemporaryDirectory() as scratch:
                case(Path(scratch))


if __name__ == "__main__":
    main()
