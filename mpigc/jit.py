"""How every hot loop is compiled."""

from collections.abc import Callable
from typing import Any, TypeVar

import numba

Function = TypeVar("Function", bound=Callable[..., Any])


def kernel(**options: Any) -> Callable[[Function], Function]:
    """Compile a function with Numba on first call, and keep the machine code on disk."""
    return numba.njit(cache=True, nogil=True, error_model="numpy", **options)
