"""Evaluation grids that resolve every peak of a density and crop long tails."""

from collections.abc import Iterable, Sequence

import numpy as np

from gaussx._core.arrays import Floats, Reals
from gaussx.distributions import Distribution, Gamma, Gaussian, VonMises

Span = tuple[float, float]

_TAIL_PROBABILITY = 5e-4
_MAX_INTERQUARTILE_RANGES = 5
_MIN_POINTS_PER_COMPONENT = 15
_CURVE_POINTS = 500


def compute_span(component: Distribution) -> Span:
    """Return the plotting range of a unimodal univariate distribution."""
    lowest, lower, upper, highest = component.ppf(
        [_TAIL_PROBABILITY, 0.25, 0.75, 1 - _TAIL_PROBABILITY]
    )
    max_distance = _MAX_INTERQUARTILE_RANGES * (upper - lower)
    return max(lowest, lower - max_distance), min(highest, upper + max_distance)


def merge_spans(spans: Iterable[Span]) -> Span:
    lows, highs = zip(*spans, strict=True)
    return min(lows), max(highs)


def compute_quantile_points(components: Sequence[Distribution], n_points: int) -> Floats:
    """Return about `n_points` quantiles, which resolve every component, however narrow."""
    scores = np.linspace(-5, 5, max(n_points // len(components), _MIN_POINTS_PER_COMPONENT))
    probabilities = Gaussian(0, std=1).cdf(scores)
    return np.concatenate([component.ppf(probabilities) for component in components])


def create_grid(span: Span, extra_points: Floats, n_points: int) -> Floats:
    """Merge evenly spaced points with those of `extra_points` that lie in `span`."""
    inside = (span[0] < extra_points) & (extra_points < span[1])
    return np.union1d(np.linspace(*span, n_points), extra_points[inside])


def create_curve_grid(span: Span, components: Sequence[Distribution]) -> Floats:
    """Return the points at which to draw some univariate densities."""
    grid = create_grid(span, compute_quantile_points(components, _CURVE_POINTS), _CURVE_POINTS)
    if any(isinstance(component, Gamma) and component.shape < 1 for component in components):
        # Such a density is unbounded at zero, and would dominate the y range.
        return grid[np.abs(grid) >= (span[1] - span[0]) / _CURVE_POINTS]
    return grid


def create_circular_grid(components: Sequence[VonMises], angles: Reals, n_points: int) -> Floats:
    """Return a grid over one period, centered on zero if any angle or mean is negative."""
    period, signed = (
        components[0].period,
        (angles < 0).any() or any(component.mean < 0 for component in components),
    )
    start = -period / 2 if signed else 0.0
    peaks = start + (compute_quantile_points(components, n_points) - start) % period
    return create_grid((start, start + period), peaks, n_points)
