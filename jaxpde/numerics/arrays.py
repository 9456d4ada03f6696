"""The type of values that pass between the host and compiled programs."""

from typing import Any, TypeAlias

# A NumPy array or a number on the host, and a JAX array inside a program. Type checkers reject arithmetic
# on the honest union.
AnyArray: TypeAlias = Any
