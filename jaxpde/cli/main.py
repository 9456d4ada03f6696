"""The commands. Each imports the rest of the package only when it runs, so `--help` is quick."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer

import jaxpde
from jaxpde.errors import InputError, JaxpdeError
from jaxpde.io.cache import cache_folder

app = typer.Typer(
    add_completion=False, no_args_is_help=True, rich_markup_mode=None, pretty_exceptions_enable=False
)

File = Annotated[Path, typer.Argument(help="A problem file (.toml) or a circuit file.", metavar="FILE")]
Folder = Annotated[Path, typer.Option(help="The folder for the results.", metavar="DIR")]
Starts = Annotated[
    int | None, typer.Option(help="Independent runs [default: 20, or 4 of a strategy].", metavar="N")
]
Seed = Annotated[int, typer.Option(help="The same seed gives the same result.", metavar="N")]
Method = Annotated[
    str, typer.Option(help="multistart, es, islands, hybrid, or an evosax algorithm.", metavar="M")
]
Generations = Annotated[int | None, typer.Option(help="A strategy's generations.", metavar="N")]
Population = Annotated[int | None, typer.Option(help="A strategy's individuals on each island.", metavar="N")]
Polish = Annotated[bool, typer.Option(help="Follow a strategy with a local search.")]
Tolerance = Annotated[float | None, typer.Option(help="The solver's tolerance during the search.", metavar="X")]
Local = Annotated[
    str | None, typer.Option(help="The local method: newton, lbfgs, adam, bfgs or simplex.", metavar="NAME")
]
Refine = Annotated[bool, typer.Option(help="Check the solver's grid, and refine it if need be.")]
Iterations = Annotated[int | None, typer.Option(help="The most iterations of one local search.", metavar="N")]
Quiet = Annotated[bool, typer.Option("--quiet", help="Show no progress bar.")]
Section = Annotated[
    str | None, typer.Option(help="Use a circuit file's stored parameters: eqparms or input.", metavar="NAME")
]
Parameters = Annotated[
    Path | None,
    typer.Option(help="Use the parameters of a fit: its folder or its summary.json.", metavar="DIR"),
]


def _show_version(asked: bool) -> None:
    if asked:
        typer.echo(f"jaxpde {jaxpde.__version__}")
        raise typer.Exit


@app.callback()
def main(
    version: Annotated[
        bool, typer.Option("--version", help="Show the version.", callback=_show_version)
    ] = False,
) -> None:
    """Fit reaction-diffusion models and gene circuits to images and expression data."""


@app.command()
def demo(
    name: Annotated[
        str, typer.Argument(help="ccl21 (an artificial image) or gap-genes (a download).", metavar="NAME")
    ],
    out: Annotated[
        Path | None, typer.Option(help="The folder for the results [default: runs/NAME].", metavar="DIR")
    ] = None,
    starts: Starts = None,
    seed: Seed = 0,
    method: Method = "multistart",
    generations: Generations = None,
    population: Population = None,
    polish: Polish = True,
    tolerance: Tolerance = None,
    local: Local = None,
    iterations: Iterations = None,
    refine: Refine = True,
    quiet: Quiet = False,
) -> None:
    """Write an example's input files, and fit them."""
    folder = out or Path("runs", name)
    with _running():
        from jaxpde.api.demos import write_demo

        file = write_demo(name, folder)
    fit(
        file,
        folder,
        starts,
        seed,
        method,
        generations,
        population,
        polish,
        tolerance,
        local,
        iterations,
        refine,
        quiet=quiet,
    )


@app.command()
def fit(
    file: File,
    out: Folder,
    starts: Starts = None,
    seed: Seed = 0,
    method: Method = "multistart",
    generations: Generations = None,
    population: Population = None,
    polish: Polish = True,
    tolerance: Tolerance = None,
    local: Local = None,
    iterations: Iterations = None,
    refine: Refine = True,
    section: Section = None,
    parameters: Parameters = None,
    quiet: Quiet = False,
) -> None:
    """Fit a model, print the result, and write DIR/summary.json.

    With --section or --parameters, the first start begins at those values.
    """
    with _running():
        result = jaxpde.fit(
            file,
            starts=starts,
            seed=seed,
            method=method if population is None else jaxpde.Strategy(method, population=population),
            generations=generations,
            polish=polish,
            tolerance=tolerance,
            initial=_given(section, parameters),
            local=local,
            iterations=iterations,
            refine=refine,
            progress=not quiet,
            out=out,
        )
    typer.echo(f"{result}\nSaved in {out}.")


@app.command()
def score(file: File, section: Section = None, parameters: Parameters = None) -> None:
    """Print the cost of stored parameters as JSON. For a circuit, those of $eqparms by default."""
    with _running():
        from jaxpde.io.run_folder import to_json

        typer.echo(to_json(jaxpde.score(file, _given(section, parameters))))


@app.command()
def simulate(
    file: File,
    out: Annotated[
        Path, typer.Option(help="A TIFF for images, or a CSV file for circuits and points.", metavar="PATH")
    ],
    section: Section = None,
    parameters: Parameters = None,
) -> None:
    """Write the prediction of stored parameters. For a circuit, those of $eqparms by default."""
    with _running():
        jaxpde.simulate(file, _given(section, parameters), out=out)


def _given(section: str | None, parameters: Path | None) -> Any:
    from jaxpde.io.run_folder import read_summary

    if section and parameters:
        raise InputError("give either --section or --parameters.")
    return read_summary(parameters)["parameters"] if parameters else section and section.lower().lstrip("$")


@contextmanager
def _running() -> Iterator[None]:
    """Keep compiled programs for the next run, and turn the package's errors into messages."""
    import jax

    if jax.config.jax_compilation_cache_dir is None:  # type: ignore[attr-defined]
        jax.config.update("jax_compilation_cache_dir", str(cache_folder() / "compiled"))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    try:
        yield
    except JaxpdeError as error:
        typer.echo(f"Error: {error}", err=True)
        raise typer.Exit(2 if isinstance(error, InputError) else 1) from None
