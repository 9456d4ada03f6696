"""The optimisers of optax and optimistix as local methods that respect bounds."""

from collections.abc import Callable
from functools import cache
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PyTree

from jaxpde.errors import InputError, unknown
from jaxpde.optimize.adapter import Loss, Move, Unbounded
from jaxpde.optimize.arguments import LocalLike
from jaxpde.optimize.describing import described, is_optax
from jaxpde.optimize.local import Method
from jaxpde.optimize.newton import BoundedNewton
from jaxpde.optimize.simplex import Simplex, first_corners


class Optax(Unbounded):
    """An optax optimiser. Its steps are in the parameters' natural units."""

    optimiser: Any = eqx.field(static=True, kw_only=True)
    max_iterations: np.ndarray = eqx.field(default=5000, converter=np.int64)
    call: str | None = eqx.field(static=True, default=None, kw_only=True)  # how it was built, if that is known

    def settings(self) -> dict[str, object]:
        return super().settings() | {
            "optimiser": {"call": self.call} if self.call else described(self.optimiser)
        }

    def _begin(self, z: Array) -> PyTree:
        return self.optimiser.init(z)

    def _patience(self, size: int) -> int:
        return 10 if _searches_lines(jax.eval_shape(self._begin, np.zeros(size))) else 100

    def _move(self, loss: Loss, z: Array, inner: PyTree) -> Move:
        import optax

        searches = _searches_lines(inner)
        value, slope = (
            optax.value_and_grad_from_state(loss)(z, state=inner) if searches else jax.value_and_grad(loss)(z)
        )
        update, inner = optax.with_extra_args_support(self.optimiser).update(
            slope, inner, z, value=value, grad=slope, value_fn=loss
        )
        evaluations = optax.tree.get(inner, "num_linesearch_steps", 1)
        return Move(z, value, z + update, inner, evaluations, False, slope)


def _searches_lines(inner: PyTree) -> bool:
    import optax

    return all(optax.tree.get(inner, name) is not None for name in ("value", "grad"))


class Optimistix(Unbounded):
    """An optimistix minimiser, which stops by its own tolerances or when it gains no more."""

    solver: Any = eqx.field(kw_only=True)
    max_iterations: np.ndarray = eqx.field(default=20_000, converter=np.int64)

    def settings(self) -> dict[str, object]:
        return super().settings() | {"optimiser": described(self.solver)}

    def _begin(self, z: Array) -> PyTree:
        import optimistix

        number = jax.ShapeDtypeStruct((), z.dtype)
        inner = self.solver.init(_with_aux(jnp.sum), z, None, {}, number, None, frozenset())
        if not isinstance(self.solver, optimistix.NelderMead):
            return inner
        # Its own first simplex is flat: it spans two dimensions only.
        return eqx.tree_at(lambda inner: inner.simplex, inner, first_corners(z))

    def _patience(self, size: int) -> int:
        return 100 + 20 * size

    def _move(self, loss: Loss, z: Array, inner: PyTree) -> Move:
        import optimistix

        following, inner, _ = self.solver.step(_with_aux(loss), z, None, {}, inner, frozenset())
        done, result = self.solver.terminate(_with_aux(loss), following, None, {}, inner, frozenset())
        is_sound, value = result == optimistix.RESULTS.successful, loss(following)
        return Move(
            following,
            value,
            jnp.where(is_sound, following, jnp.nan),
            inner,
            2,
            done & is_sound & jnp.isfinite(value),
            getattr(getattr(inner, "f_info", None), "grad", 0.0),
        )


def _with_aux(loss: Loss) -> Callable[[Array, None], tuple[Array, None]]:
    def evaluate(z: Array, _: None) -> tuple[Array, None]:
        value = loss(z)
        return jnp.where(jnp.isnan(value), jnp.inf, value), None

    return evaluate


NAMES = ("newton", "lbfgs", "adam", "bfgs", "simplex")


def as_local_method(given: LocalLike) -> Method:
    """A local method from its name, an optax optimiser, or an optimistix minimiser."""
    if isinstance(given, Method):
        return given
    if isinstance(given, str):
        return _named(given.lower())
    if is_optax(given):
        return Optax(optimiser=given)
    import optimistix

    if isinstance(given, optimistix.AbstractMinimiser):
        return Optimistix(solver=given)
    raise InputError(
        f"a local method is an optax optimiser, an optimistix minimiser, or one of {', '.join(NAMES)}; got "
        f"{type(given).__name__}. For least squares, newton is Levenberg–Marquardt with bounds."
    )


@cache  # the same object each time, so that a second fit compiles nothing
def _named(name: str) -> Method:
    if name not in NAMES:
        raise unknown("local method", name, NAMES)
    if name in ("newton", "simplex"):
        return BoundedNewton() if name == "newton" else Simplex()
    if name in ("lbfgs", "adam"):
        import optax

        if name == "lbfgs":
            return Optax(optimiser=optax.lbfgs(memory_size=20), call="lbfgs(memory_size=20)")
        return Optax(
            optimiser=optax.adam(optax.exponential_decay(0.1, transition_steps=1000, decay_rate=0.1)),
            call="adam(exponential_decay(0.1, transition_steps=1000, decay_rate=0.1))",
        )
    import optimistix

    return Optimistix(solver=optimistix.BFGS(rtol=1e-9, atol=1e-9))
