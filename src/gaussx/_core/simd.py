"""Load the build of the kernels that suits this processor."""

import copyreg
import os
from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

import numpy as np

from gaussx._core.arrays import Floats
from gaussx._native._cpu import get_simd_level
from gaussx._native._moments import Moments, combine_moments, regroup_moments

INSTRUCTION_SETS = ("baseline", "avx2", "avx512")


def list_usable_instruction_sets() -> list[str]:
    """List the builds that are installed and that this processor can run, fastest last."""
    supported = INSTRUCTION_SETS[: get_simd_level() + 1]
    return [name for name in supported if find_spec(f"gaussx._kernels_{name}")]


def _choose_instruction_set() -> str:
    highest = os.environ.get("GAUSSX_SIMD", "").lower() or INSTRUCTION_SETS[-1]
    if highest not in INSTRUCTION_SETS:
        raise ImportError(f"GAUSSX_SIMD must be one of {INSTRUCTION_SETS}, not {highest!r}.")
    allowed = INSTRUCTION_SETS[: INSTRUCTION_SETS.index(highest) + 1]
    usable = [name for name in list_usable_instruction_sets() if name in allowed]
    if not usable:
        raise ImportError(f"gaussx was built without kernels for any of {allowed}.")
    return usable[-1]


INSTRUCTION_SET = _choose_instruction_set()

if TYPE_CHECKING:
    from gaussx import _kernels as kernels
    from gaussx._kernels import Components, GaussianMStep, Quantization, Rows, StandardizedRows
else:
    kernels = import_module(f"gaussx._kernels_{INSTRUCTION_SET}")
    Components, GaussianMStep, Rows = kernels.Components, kernels.GaussianMStep, kernels.Rows
    Quantization, StandardizedRows = kernels.Quantization, kernels.StandardizedRows

__all__ = [
    "Components",
    "GaussianMStep",
    "Moments",
    "Quantization",
    "Rows",
    "StandardizedRows",
    "combine_moments",
    "compress_scatters",
    "kernels",
    "regroup_moments",
]


# A pickle names this function and not a build, so that it loads on another kind of processor.
def _rebuild_object(class_name: str, *arguments: Any) -> Any:
    # Arrays that were received over a network may not be aligned.
    aligned = (
        np.require(a, requirements="A") if isinstance(a, np.ndarray) else a for a in arguments
    )
    return getattr(kernels, class_name)(*aligned)


def compress_scatters(moments: Moments) -> Floats:
    """Return only the heaviest component's scatter, if `Moments` restores the others exactly."""
    weights, scatters = moments.weights, moments.scatters
    if moments.diagonal or moments.n_columns == 1 or not weights.max() > 0:
        return scatters
    heaviest = scatters[[weights.argmax()]]
    pairs = zip(weights / weights.max(), scatters, strict=True)
    is_tied = all(np.array_equal(ratio * heaviest[0], scatter) for ratio, scatter in pairs)
    return heaviest if is_tied else scatters


def _reduce_moments(moments: Moments) -> tuple[Any, ...]:
    arrays = moments.weights, moments.means, compress_scatters(moments), moments.tails
    extras = moments.background, moments.posterior_scatter, moments.row_weights
    return Moments, (*arrays, moments.log_likelihood, *extras)


def _reduce_components(components: Components) -> tuple[Any, ...]:
    factored = components.covariances is None
    stack = components.factors if factored else components.covariances
    stack = stack[:1] if components.is_tied else stack
    arrays = components.weights, components.means, stack, components.df, components.log_weights
    options = factored, components.background, components.box, components.periods
    return _rebuild_object, ("Components", *arrays, *options, components.needs_row_weights)


def _reduce_rows(rows: Rows) -> tuple[Any, ...]:
    arguments = rows.values, rows.weights, rows.labels, rows.missing, rows.errors, rows.bounds
    return _rebuild_object, ("Rows", *arguments)


copyreg.pickle(Rows, _reduce_rows)
copyreg.pickle(Moments, _reduce_moments)
copyreg.pickle(Components, _reduce_components)
