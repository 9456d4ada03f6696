"""The stochastic ranking of Runarsson and Yao."""

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike, Bool, Float, Int


def stochastic_order(
    key: Array, cost: Float[Array, " n"], violation: Float[Array, " n"], chance: ArrayLike
) -> Array:
    """The individuals from first to last. Neighbours compare by cost if both are feasible, or by `chance`."""

    def by_sweeps() -> Array:
        pairs = (cost.size + 1) // 2
        draws = jax.random.bits(key, (3 * pairs, 2, pairs // 4 + 1), jnp.uint64)
        draws = lax.bitcast_convert_type(draws, jnp.uint16).reshape(3 * pairs, 2, -1)[..., :pairs]
        return bubble_order(cost, violation, draws < chance * 2**16)

    return lax.cond((violation > 0).any(), by_sweeps, lambda: jnp.argsort(cost).astype(jnp.int32))


def bubble_order(cost: Array, violation: Array, by_cost: Bool[Array, "steps 2 pairs"]) -> Int[Array, " n"]:
    """The order after n sweeps of bubble sort. Sweep s treats place j by `by_cost[s + j // 2, j % 2, j // 2]`.

    A sweep can follow two places behind the one before it. So they all run at once, in 1.5 n steps and not n².
    """
    size, (steps, _, pairs) = cost.size, by_cost.shape
    order = jnp.argsort(cost).astype(jnp.int32)
    # One integer holds both ranks: that of the cost above, and below that of the violation, or 0 for none.
    worse = jnp.where(
        violation > 0, 1 + jnp.searchsorted(jnp.sort(violation), violation, method="compare_all"), 0
    )
    items = jnp.pad(jnp.argsort(order) << 16 | worse, (0, 2 * pairs - size)).astype(jnp.int32)
    step, side, pair = jnp.ogrid[:steps, :2, :pairs]
    is_due = (step >= pair) & (step - pair < size) & (2 * pair + side < size - 1)

    def ordered(first: Array, second: Array, rule: Array) -> tuple[Array, Array]:
        one, other = first & 0xFFFF, second & 0xFFFF
        swaps = (rule > 0) & jnp.where((rule > 1) | (one | other == 0), first > second, one > other)
        return jnp.where(swaps, second, first), jnp.where(swaps, first, second)

    def compare(halves: tuple[Array, Array], rules: Array) -> tuple[tuple[Array, Array], None]:
        even, odd = ordered(*halves, rules[0])
        odd, even = ordered(odd, jnp.roll(even, -1), rules[1])
        return (jnp.roll(even, 1), odd), None

    halves, _ = lax.scan(compare, (items[::2], items[1::2]), (is_due * (1 + by_cost)).astype(jnp.int8))
    return order[jnp.stack(halves, axis=1).ravel()[:size] >> 16]
