"""Conversion of seeds to random generators, and fast normal sampling."""

from typing import Any, TypeAlias

import numpy as np

from gaussx._core.arrays import Floats
from gaussx._core.simd import kernels

Seed: TypeAlias = (
    "int | np.random.Generator | np.random.RandomState | np.random.SeedSequence | None"
)


def as_generator(seed: Any, name: str = "rng") -> "np.random.Generator":
    """Return a generator for `seed`. The parameter `name` determines the meaning of None.

    ``random_state=None`` follows `np.random.seed`, as in scikit-learn. ``rng=None`` uses OS
    entropy, as in NumPy, so that forked workers do not repeat each other's draws.
    """
    if type(seed) is np.random.Generator:
        return seed
    if seed is None and name == "random_state":
        # This gives 106 random bits in a fraction of the time that randint takes.
        seed = np.random.random(2).view(np.uint32)  # noqa: NPY002
    elif isinstance(seed, np.random.RandomState):
        seed = seed.randint(2**31, size=4)
    try:
        return np.random.default_rng(seed)
    except (TypeError, ValueError):
        raise ValueError(
            f"{name} must be None, a non-negative integer or a NumPy Generator, not {seed!r}."
        ) from None


def draw_seed(rng: "np.random.Generator") -> int:
    """Draw a seed for a fit, in a tenth of the time that `integers` takes."""
    return int(rng.bit_generator.random_raw()) >> 1


def derive_seed(random_state: Any) -> int:
    """Derive the integer seed of a fit from `random_state`."""
    if random_state is None:
        return int(np.random.random() * 2**53)  # noqa: NPY002
    return draw_seed(as_generator(random_state, "random_state"))


def draw_standard_normal(rng: "np.random.Generator", shape: tuple[int, ...]) -> Floats:
    return kernels.draw_normals(rng, np.empty(shape))
