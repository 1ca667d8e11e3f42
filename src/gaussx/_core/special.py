"""Gaussian, Student-t and gamma tails, including the ranges where SciPy is inaccurate."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy

from gaussx._core.arrays import Floats, Reals
from gaussx._core.simd import kernels

SMALLEST_NORMAL = float(np.finfo(np.float64).tiny)
LARGE_SHAPE = 1e5
"""SciPy's gammainc has an error of 3e-11 at a shape of 3e5, and of 1e-5 at 1e6."""

_POWER_LAW_THRESHOLD = 1e9
"""For |z| above this times sqrt(df), a Student-t tail is a power law. SciPy overflows there."""
_EXTREME_TAIL = 1e-100
"""SciPy's stdtrit fails from about 1e-160 down. Here |z| > 21, so the tail series converges."""
_CENTRAL_HALF_WIDTH = 0.01
"""Within this of the median, stdtrit loses precision for some integer df, and stdtr for df=1."""
_GAUSSIAN_DF = 1e20
"""Above this df, Student-t and Gaussian tails are equal in float64."""
_N_TAIL_SERIES_TERMS = 8
"""Terms of the hypergeometric series for an extreme Student-t tail."""
_N_PPF_ITERATIONS = 7
"""Fixed-point iterations for an extreme Student-t quantile."""
_MAX_APPROXIMATE_PDF_DF = 1e12
"""The approximate density clamps df to this value."""
_MAX_GAMMA_EXCESS = 0.2
"""Beyond this relative distance from the mean, a gamma tail with a large shape underflows."""
_MAX_LOG_FACTORIAL_SERIES = 1e-5
"""Up to this x, log Γ(1 + x) is computed from its Taylor series."""
_TEMME_SERIES = (
    (-1 / 3, 1 / 12, -2 / 135, 1 / 864, 1 / 2835, -139 / 777600, 1 / 25515, -571 / 261273600),
    (-1 / 540, -1 / 288, 1 / 378, -77 / 77760, 1 / 4860),
    (25 / 6048, -139 / 51840),
)
"""The Taylor series in eta of the first three terms of Temme's expansion."""


def replace_where(values: Reals, mask: Any, formula: Callable[..., Any], *arguments: Any) -> Floats:
    """Set `values[mask]` in place to `formula` of the broadcast and masked `arguments`."""
    if mask is not False and np.count_nonzero(mask):
        mask, *arrays = np.broadcast_arrays(mask, *arguments)
        with np.errstate(all="ignore"):
            values[mask] = formula(*(array[mask] for array in arrays))
    return values


def compute_standard_cdf(z: Floats, df: Any) -> Floats:
    """Return the cdf of a standard Student-t, or of a Gaussian if `df` is None."""
    if df is None:
        return kernels.compute_gaussian_cdfs(z)
    values, distance = np.asarray(scipy.special.stdtr(df, z)), abs(z)
    if (is_cauchy := df == 1) is not False:
        replace_where(
            values,
            is_cauchy & (distance < _CENTRAL_HALF_WIDTH),
            lambda z: 0.5 + np.arctan(z) / np.pi,
            z,
        )
    return replace_where(
        values, distance > _POWER_LAW_THRESHOLD * df**0.5, _compute_extreme_cdf, z, df
    )


def compute_standard_ppf(q: Floats, df: Any) -> Floats:
    """Invert `compute_standard_cdf`."""
    if df is None:
        return kernels.compute_gaussian_quantiles(q)
    z, offset = scipy.special.stdtrit(df, q), abs(q - 0.5)
    values, is_accurate = np.asarray(z), abs(z) < _POWER_LAW_THRESHOLD * df**0.5
    if (
        np.count_nonzero(is_accurate & (offset >= _CENTRAL_HALF_WIDTH) & (offset < 0.5))
        == values.size
    ):
        return values
    replace_where(
        values,
        (q > 0) & (q < 1) & (~is_accurate | (q < _EXTREME_TAIL)),
        _compute_extreme_ppf,
        q,
        df,
    )
    replace_where(
        values,
        (offset > 0) & (offset < _CENTRAL_HALF_WIDTH) & (df >= 1),
        _compute_central_ppf,
        q,
        df,
    )
    is_endpoint = (q == 0) | (q == 1)
    return np.where(is_endpoint, np.copysign(np.inf, q - 0.5), np.where(q == 0.5, 0.0, values))


def _compute_log_tail_factor(ratio: Floats | float, df: Floats) -> Floats:
    """Return log(tail / (1 + z² / df)^(-df / 2)) in an extreme tail. `ratio` is df / z².

    The series is 2F1(1/2, 1; df / 2 + 1; -df / z²), by Pfaff's transformation of the incomplete
    beta function. Each term is at most (2k + 1) / z² of the one before.
    """
    series: Any = 1.0
    for k in reversed(range(_N_TAIL_SERIES_TERMS)):
        series = 1 - series * ratio * (k + 0.5) / (df / 2 + 1 + k)
    constant = scipy.special.poch(df / 2 + 1, -0.5) / math.sqrt(4 * math.pi)
    return np.asarray(np.log(constant * series) + np.log1p(ratio) / 2)


def _compute_extreme_cdf(z: Floats, df: Floats) -> Floats:
    tail = np.exp(_compute_log_tail_factor(0.0, df) + df * (np.log(df) / 2 - np.log(np.abs(z))))
    return np.where(z < 0, tail, 1 - tail)


def _compute_extreme_ppf(q: Floats, df: Floats) -> Floats:
    """Solve for log(1 + z² / df) by fixed-point steps, each of which divides the error by z²."""
    df, log_tail = np.minimum(df, _GAUSSIAN_DF), np.log(np.minimum(q, 1 - q))
    log1p_square = np.full(len(q), np.inf)
    for _ in range(_N_PPF_ITERATIONS):
        log1p_square = (
            2 * (_compute_log_tail_factor(1 / np.expm1(log1p_square), df) - log_tail) / df
        )
    distance = np.exp((log1p_square + np.log(-df * np.expm1(-log1p_square))) / 2)
    return np.asarray(np.copysign(distance, q - 0.5))


def _compute_central_ppf(q: Floats, df: Floats) -> Floats:
    """Invert the mass between -z and z, which avoids the cancellation of the cdf near 0.5."""
    df = np.minimum(df, _GAUSSIAN_DF)
    fraction = scipy.special.betaincinv(0.5, df / 2, np.abs(2 * q - 1))
    return np.asarray(np.copysign(np.sqrt(df * fraction / (1 - fraction)), q - 0.5))


def compute_standard_log_pdf(z: Floats, df: float | None) -> Floats:
    """Return the log density of a standard Student-t, or of a Gaussian if `df` is None."""
    log_decrease = z * z / 2 if df is None else (df + 1) / 2 * _compute_log1p_square(z, df)
    return np.asarray(kernels.compute_log_normalizer(df or math.inf, 1) - log_decrease)


def compute_extreme_log_cdf(z: Floats, df: float | None) -> Floats:
    """Return the log of `compute_standard_cdf` where that underflows."""
    if df is None:
        return np.asarray(scipy.special.log_ndtr(z))
    return np.asarray(
        _compute_log_tail_factor(df / z / z, np.asarray(df)) - df / 2 * _compute_log1p_square(z, df)
    )


def compute_standard_partial_mean(z: Floats, df: float | None) -> Floats:
    """Return the integral of t pdf(t) from z to infinity, which is the same for -z."""
    if df is None:
        return np.exp(compute_standard_log_pdf(z, df))
    if df <= 1:
        return np.full(z.shape, np.inf)
    logs = kernels.compute_log_normalizer(df, 1) - (df - 1) / 2 * _compute_log1p_square(z, df)
    return np.asarray(df / (df - 1) * np.exp(logs))


def _compute_log1p_square(z: Floats, df: float) -> Floats:
    """Return log(1 + z² / df), also where the square overflows."""
    logs = np.log1p((z / math.sqrt(df)) ** 2)
    return replace_where(logs, logs == np.inf, lambda z: 2 * np.log(np.abs(z)) - math.log(df), z)


def approximate_standard_pdf(z: Floats, df: Any) -> Floats:
    """Return the derivative of `compute_standard_cdf`, accurate enough for Newton's method."""
    if df is None:
        return np.asarray(np.exp(-0.5 * z * z) / np.sqrt(2 * np.pi))
    df = np.minimum(df, _MAX_APPROXIMATE_PDF_DF)
    peak = scipy.special.poch(df / 2, 0.5) / np.sqrt(np.pi * df)
    return np.asarray(peak * np.exp(-0.5 * (df + 1) * np.log1p(z * z / df)))


def compute_variance_factor(df: Any) -> Floats:
    """Return a Student-t's variance over its squared scale: infinite to df = 2, NaN to df = 1."""
    df = np.asarray(df)
    with np.errstate(divide="ignore"):
        return np.where(df > 1, 1 + 2 / np.maximum(df - 2, 0), np.nan)


def compute_large_shape_gamma_tail(shape: float, excess: Floats, upper: bool) -> Floats:
    """Return a gamma's tail at (1 + excess) times its mean, by Temme's uniform expansion.

    It is accurate to rounding error for `shape >= LARGE_SHAPE`, where the tail underflows before
    `excess` is clipped.
    """
    excess, sign = np.clip(excess, -_MAX_GAMMA_EXCESS, _MAX_GAMMA_EXCESS), 1 if upper else -1
    exponent = kernels.compute_log_minus_excess(np.log1p(excess), excess)
    eta = np.copysign(np.sqrt(-2 * exponent), excess)
    series = sum(np.polyval(terms[::-1], eta) * shape**-k for k, terms in enumerate(_TEMME_SERIES))
    correction = np.exp(shape * exponent) * series / math.sqrt(2 * math.pi * shape)
    tail = scipy.special.ndtr(-sign * eta * math.sqrt(shape)) + sign * correction
    return np.asarray(np.maximum(tail, 0))


def compute_log_factorial(x: float) -> float:
    """Return log Γ(1 + x), also where 1 + x would lose the precision of x."""
    return (
        math.lgamma(1 + x)
        if x > _MAX_LOG_FACTORIAL_SERIES
        else x * (x * math.pi**2 / 12 - np.euler_gamma)
    )
