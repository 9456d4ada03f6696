import gc
import os
from pathlib import Path

import jax
import pytest
from hypothesis import settings
from typer.testing import CliRunner

import jaxpde  # noqa: F401  (turns float64 on before any test module makes an array)
from jaxpde.cli.main import app

gc.set_threshold(50_000)  # tracing makes many objects, and the default spends much of the run scanning them
os.environ["MPLBACKEND"] = "agg"
if jax.__version__.startswith(
    "0.10."
):  # these emitters compile in 60% of the time, and later versions lack them
    os.environ["XLA_FLAGS"] = os.environ.get("XLA_FLAGS", "") + " --xla_cpu_use_fusion_emitters=false"
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Keeps the user's cache out of the tests, and lets the tests share compiled programs."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("JAXPDE_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def data():
    if not os.environ.get("JAXPDE_DATA"):
        pytest.skip("JAXPDE_DATA does not name the folder of real data")
    return Path(os.environ["JAXPDE_DATA"]).resolve()


@pytest.fixture(scope="session")
def reference(data):
    if not (data.parent / "reference").is_dir():
        pytest.skip("there is no folder of reference values beside JAXPDE_DATA")
    return data.parent / "reference"


@pytest.fixture(scope="session")
def cli():
    """Runs a command, and checks its exit status."""

    def run(*arguments, status=0):
        outcome = CliRunner().invoke(app, [str(argument) for argument in arguments], catch_exceptions=False)
        assert outcome.exit_code == status, outcome.output
        return outcome

    return run


@pytest.fixture(scope="module", autouse=True)
def quick_compiling(request):
    """In modules that set COMPILE_BOUND, optimising the programs takes longer than running them."""
    if getattr(request.module, "COMPILE_BOUND", False):
        jax.config.update("jax_disable_most_optimizations", True)
    yield
    if getattr(request.module, "COMPILE_BOUND", False):
        jax.config.update("jax_disable_most_optimizations", False)
        jax.clear_caches()


@pytest.fixture
def optimised():
    """For a test in a COMPILE_BOUND module that spends its time running."""
    jax.config.update("jax_disable_most_optimizations", False)
    yield
    jax.config.update("jax_disable_most_optimizations", True)
