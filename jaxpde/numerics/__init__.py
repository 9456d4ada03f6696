"""Grids, linear solves and time stepping."""

import jax

# A search makes thousands of short calls, and handing each to another thread would cost more than it computes.
jax.config.update("jax_cpu_enable_async_dispatch", False)
