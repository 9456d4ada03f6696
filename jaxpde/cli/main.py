"""The commands. Each imports the rest of the package only when it runs, so `--help` is quick."""

import gc
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer

import jaxpde
from jaxpde.errors import InputError, JaxpdeError
from jaxpde.models.registry import by_demo, by_template, reader_of_other_files
from jaxpde.runtime.cache import keep_compiled_programs
from jaxpde.text import printable

app = typer.Typer(
    add_completion=False, no_args_is_help=True, rich_markup_mode=None, pretty_exceptions_enable=False
)

_MODELS = list(by_template())
_DEMOS = [f"{name} ({model.demos[name]})" for name, model in by_demo().items()]
_OWN_FILE = reader_of_other_files().own_file

File = Annotated[Path, typer.Argument(help=f"A problem file (.toml) or {_OWN_FILE}.", metavar="FILE")]
Folder = Annotated[Path, typer.Option(help="The folder for the results.", metavar="DIR")]
Run = Annotated[Path, typer.Argument(help="The folder of a fit.", metavar="DIR")]
Adjust = Annotated[bool, typer.Option(help="Allow for shared noise, and for scatter between experiments.")]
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
Scheduler = Annotated[
    str | None, typer.Option(help="Run on the Dask cluster with this scheduler.", metavar="ADDRESS")
]
Quiet = Annotated[bool, typer.Option("--quiet", help="Show no progress bar.")]
Section = Annotated[
    str | None,
    typer.Option(help=f"Use the parameters stored in {_OWN_FILE}: eqparms or input.", metavar="NAME"),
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
    """Fit mechanistic spatial models to images and expression data."""


@app.command()
def init(
    model: Annotated[str, typer.Argument(help=f"One of {', '.join(_MODELS)}.", metavar="MODEL")] = _MODELS[0],
    out: Annotated[Path, typer.Option(help="The file to write.", metavar="FILE")] = Path("problem.toml"),
) -> None:
    """Write a commented problem file for a built-in model."""
    with _explaining():
        from jaxpde.models.templates import write_template

        file = write_template(model, out)
    typer.echo(
        f"Wrote {file}. Put in your files' names, and run: jaxpde fit {shlex.quote(str(file))} --out run"
    )


@app.command()
def demo(
    context: typer.Context,
    name: Annotated[str, typer.Argument(help=f"{' or '.join(_DEMOS)}.", metavar="NAME")],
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
    scheduler: Scheduler = None,
    quiet: Quiet = False,
) -> None:
    """Write an example's input files, and fit them."""
    folder = out or Path("runs", name)
    with _running():
        from jaxpde.api.demos import write_demo

        file = write_demo(name, folder)
    fit(file, folder, **{key: value for key, value in context.params.items() if key not in ("name", "out")})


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
    scheduler: Scheduler = None,
    quiet: Quiet = False,
) -> None:
    """Fit a model, and write the result and its report to DIR. The same command resumes a run.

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
            executor=scheduler,
            progress=not quiet,
            out=out,
        )
    typer.echo(f"{result}\nSaved in {out}. Open {out / 'report.html'}.")


@app.command()
def score(file: File, section: Section = None, parameters: Parameters = None) -> None:
    """Print the cost of stored parameters as JSON. By default they are the fitted ones in the file."""
    with _running():
        from jaxpde.results.summary import to_json

        typer.echo(to_json(jaxpde.score(file, _given(section, parameters))))


@app.command()
def simulate(
    file: File,
    out: Annotated[Path, typer.Option(help="A TIFF for images, or a CSV file for all else.", metavar="PATH")],
    section: Section = None,
    parameters: Parameters = None,
) -> None:
    """Write the prediction of stored parameters. By default they are the fitted ones in the file."""
    with _running():
        jaxpde.simulate(file, _given(section, parameters), out=out)


@app.command()
def predict(
    folder: Run,
    out: Annotated[Path, typer.Option(help="A CSV file, or a TIFF for fields.", metavar="PATH")],
    times: Annotated[str | None, typer.Option(help="As 1,2,5 or FIRST:LAST:COUNT.", metavar="LIST")] = None,
    positions: Annotated[str | None, typer.Option(help="Along a line, in that form.", metavar="LIST")] = None,
    inputs: Annotated[
        list[str] | None, typer.Option("--input", help="New values of any input.", metavar="NAME=LIST")
    ] = None,
    experiment: Annotated[str, typer.Option(help="Its name, or its number from 1.", metavar="NAME")] = "1",
    level: Annotated[float, typer.Option(help="The band's level of confidence.", metavar="X")] = 0.95,
    noise: Annotated[bool, typer.Option("--noise", help="Give the band of a new measurement.")] = False,
    adjust: Adjust = True,
) -> None:
    """Write a fit's prediction at other times, positions or inputs, with a band from its covariance."""
    with _running():
        from jaxpde.api.prediction_files import write_prediction
        from jaxpde.cli.lists import named_lists, numbers

        paths = write_prediction(
            folder,
            out,
            experiment,
            inputs=named_lists(inputs or []),
            times=None if times is None else numbers(times),
            positions=None if positions is None else numbers(positions),
            level=level,
            noise=noise,
            adjust=adjust,
        )
    typer.echo(f"Wrote {', '.join(map(str, paths))}.")


@app.command()
def profile(
    folder: Run,
    quantities: Annotated[
        list[str] | None,
        typer.Argument(
            help="Parameters, or expressions such as 'kappa*S0' [default: all].", metavar="[QUANTITY]..."
        ),
    ] = None,
    level: Annotated[float, typer.Option(help="The intervals' level of confidence.", metavar="X")] = 0.95,
    adjust: Adjust = True,
    local: Local = None,
    scheduler: Scheduler = None,
    quiet: Quiet = False,
) -> None:
    """Compute profile likelihoods, and add their intervals to DIR/summary.json."""
    with _running():
        found = jaxpde.profile(
            folder,
            quantities or None,
            level=level,
            adjust=adjust,
            local=local,
            executor=scheduler,
            progress=not quiet,
        )
    typer.echo(f"{found}\nSaved in {folder}.")


@app.command()
def sample(
    folder: Run,
    chains: Annotated[int, typer.Option(help="Independent chains.", metavar="N")] = 4,
    draws: Annotated[int, typer.Option(help="Of each chain, after its warm-up.", metavar="N")] = 500,
    warmup: Annotated[int, typer.Option(help="Transitions that tune each chain.", metavar="N")] = 100,
    seed: Seed = 0,
    adjust: Adjust = True,
    scheduler: Scheduler = None,
    quiet: Quiet = False,
) -> None:
    """Sample the posterior, and write DIR/samples.nc and prediction bands."""
    with _running():
        found = jaxpde.sample(
            folder,
            chains=chains,
            draws=draws,
            warmup=warmup,
            seed=seed,
            adjust=adjust,
            executor=scheduler,
            progress=not quiet,
        )
    typer.echo(f"{found}\nSaved in {folder}.")


@app.command()
def compare(
    folders: Annotated[
        list[str], typer.Argument(help="The folders of fits to the same data.", metavar="DIR DIR...")
    ],
    as_json: Annotated[bool, typer.Option("--json", help="Print a JSON list, best first.")] = False,
    adjust: Adjust = True,
) -> None:
    """Rank fits by BIC and AIC, overall and for each experiment."""
    with _explaining():
        from jaxpde.results.summary import to_json

        found = jaxpde.compare(folders, adjust=adjust)
    typer.echo(to_json(found.rows) if as_json else found)


@app.command()
def report(folder: Run) -> None:
    """Write DIR/report.html again from the stored result. It runs none of the model's code."""
    with _explaining():
        typer.echo(f"Wrote {jaxpde.write_report(folder)}.")


def _given(section: str | None, parameters: Path | None) -> Any:
    from jaxpde.results.summary import read_summary

    if section and parameters:
        raise InputError("give either --section or --parameters.")
    return read_summary(parameters)["parameters"] if parameters else section and section.lower().lstrip("$")


@contextmanager
def _running() -> Iterator[None]:
    gc.set_threshold(100_000)  # importing and tracing make many objects, and hardly any garbage
    keep_compiled_programs()
    with _explaining():
        yield


@contextmanager
def _explaining() -> Iterator[None]:
    """Turn the package's errors into messages."""
    try:
        yield
    except JaxpdeError as error:
        typer.echo(f"Error: {printable(str(error))}", err=True)
        raise typer.Exit(2 if isinstance(error, InputError) else 1) from None
    except KeyboardInterrupt:
        typer.echo("Interrupted. The same command resumes from what is saved.", err=True)
        raise typer.Exit(130) from None
