"""Reference log densities and tails in mpmath, with up to 80 digits."""

import mpmath as mp
import numpy as np
import pytest

high_precision = mp.workdps(80)


def approx_relative(expected, rel=1e-12):
    """Return `pytest.approx` with only a relative tolerance, so that tiny values are checked."""
    return pytest.approx(expected, rel=rel, abs=0)


def _to_mp_matrix(values):
    return mp.matrix(np.atleast_2d(values).tolist())


@high_precision
def compute_elliptical_logpdf(x, loc, shape, df=np.inf):
    deviation, shape = (_to_mp_matrix(x) - _to_mp_matrix(loc)).T, _to_mp_matrix(shape)
    inverse_scales = mp.diag([1 / mp.sqrt(shape[i, i]) for i in range(shape.rows)])
    deviation = inverse_scales * deviation
    correlation = inverse_scales * shape * inverse_scales
    n_columns = shape.rows
    distance = mp.fdot(deviation, correlation**-1 * deviation)
    log_volume = mp.log(mp.det(correlation)) / 2 - sum(
        mp.log(inverse_scales[i, i]) for i in range(n_columns)
    )
    if df == np.inf:
        return float(-distance / 2 - log_volume - n_columns * mp.log(2 * mp.pi) / 2)
    half_df, exponent = mp.mpf(df) / 2, (mp.mpf(df) + n_columns) / 2
    log_peak = mp.loggamma(exponent) - mp.loggamma(half_df) - n_columns * mp.log(df * mp.pi) / 2
    return float(log_peak - log_volume - exponent * mp.log1p(distance / df))


def _compute_von_mises_logpdf(offset, kappa, period):
    exact_period = 2 * mp.pi if period == 2 * np.pi else mp.mpf(period)
    return kappa * mp.cos(2 * mp.pi * offset / exact_period) - mp.log(
        exact_period * mp.besseli(0, kappa)
    )


@high_precision
def compute_von_mises_logpdf(x, mean, kappa, period=2 * np.pi):
    return float(_compute_von_mises_logpdf(mp.mpf(x) - mean, kappa, period))


@mp.workdps(40)
def compute_von_mises_tail(distance, kappa):
    """Return the mass from `distance` radians beyond the mean to the antipode."""
    start = mp.mpf(distance)
    width = 1 / (1 + kappa * mp.sin(start) + mp.sqrt(kappa))
    breakpoints = [point for n in (0, 1, 4, 16, 64, 256) if (point := start + n * width) < mp.pi]
    relative = mp.quad(lambda t: mp.exp(kappa * (mp.cos(t) - mp.cos(start))), [*breakpoints, mp.pi])
    return float(relative * mp.exp(_compute_von_mises_logpdf(start, kappa, 2 * np.pi)))


@high_precision
def compute_gamma_logpdf(x, shape, rate):
    x, shape = mp.mpf(x), mp.mpf(shape)
    return float(shape * mp.log(rate * x) - mp.log(x) - rate * x - mp.loggamma(shape))


def _integrate_decaying_function(function):
    """Integrate over [0, inf) a function that decays at least as fast as exp(-t / 2)."""
    return mp.quad(function, [0, 2, 8, 25, 90], method="gauss-legendre")


@mp.workdps(50)
def compute_gamma_tail(x, upper, shape, rate):
    a, y = mp.mpf(shape), mp.fmul(max(x, 0), rate, exact=True)
    if shape <= 1000 or y == 0:
        return mp.gammainc(a, *((y, mp.inf) if upper else (0, y)), regularized=True)
    # Integrate the density of log x, in the direction away from the mean.
    step = (1 if y > a else -1) / (abs(y - a) + mp.sqrt(a))
    area = _integrate_decaying_function(lambda t: mp.exp(a * step * t - y * mp.expm1(step * t)))
    outer_tail = area * abs(step) * mp.exp(a * mp.log(y) - y - mp.loggamma(a))
    return outer_tail if upper == (y > a) else 1 - outer_tail


@mp.workdps(60)
def compute_student_tail(x, upper, df):
    df, z = mp.mpf(df), abs(mp.mpf(x))
    if df <= 1000:
        outer_tail = mp.betainc(df / 2, 0.5, 0, df / (df + z * z), regularized=True) / 2
    else:
        step, power = 1 / (1 + z), -(df + 1) / 2
        log_base = mp.log1p(z * z / df)
        area = _integrate_decaying_function(
            lambda t: mp.exp(power * (mp.log1p((z + step * t) ** 2 / df) - log_base))
        )
        outer_tail = area * step * mp.exp(power * log_base) / (mp.sqrt(df) * mp.beta(df / 2, 0.5))
    return outer_tail if upper == (x > 0) else 1 - outer_tail


def compute_wishart_log_normalizer(df, scale):
    n_columns, half_df = len(scale), mp.mpf(df) / 2
    log_gammas = mp.fsum(mp.loggamma(half_df - mp.mpf(i) / 2) for i in range(n_columns))
    return (
        -half_df * mp.log(mp.det(2 * _to_mp_matrix(scale)))
        - n_columns * (n_columns - 1) * mp.log(mp.pi) / 4
        - log_gammas
    )


@high_precision
def compute_wishart_logpdf(x, df, scale):
    n_columns, product = len(scale), _to_mp_matrix(scale) ** -1 * _to_mp_matrix(x)
    power = (mp.mpf(df) - n_columns - 1) / 2 * mp.log(mp.det(_to_mp_matrix(x)))
    trace = mp.fsum(product[i, i] for i in range(n_columns))
    return float(compute_wishart_log_normalizer(df, scale) + power - trace / 2)
