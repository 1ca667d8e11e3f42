# Remainders of log, log-gamma and digamma without their leading terms, to avoid cancellation.

cdef enum:
    # For x >= SERIES_START, six terms of either asymptotic series reach machine precision.
    SERIES_START = 16


cpdef double compute_stirling_remainder(double x) noexcept nogil:
    cdef double shift = 0
    if not x > 0:
        return NAN
    while x < SERIES_START:
        shift += (x + 0.5) * log1p(1 / x) - 1
        x += 1
    cdef double y = 1 / (x * x)
    cdef double tail = 1. / 1680 - y * (1. / 1188 - y * 691. / 360360)
    return shift + (1. / 12 - y * (1. / 360 - y * (1. / 1260 - y * tail))) / x


cpdef double compute_digamma_minus_log(double x) noexcept nogil:
    cdef double shift = 0
    if not x > 0:
        return NAN
    while x < SERIES_START:
        shift += log1p(1 / x) - 1 / x
        x += 1
    cdef double y = 1 / (x * x)
    cdef double tail = 1. / 240 - y * (1. / 132 - y * 691. / 32760)
    return shift - 0.5 / x - y * (1. / 12 - y * (1. / 120 - y * (1. / 252 - y * tail)))


cdef double digamma(double x) noexcept nogil:
    cdef double shift = 0
    while 0 < x < SERIES_START:
        shift -= 1 / x
        x += 1
    return shift + log(x) + compute_digamma_minus_log(x)


cpdef double compute_log_normalizer(double df, double n_columns) noexcept nogil:
    cdef double gaussian = -0.5 * n_columns * LOG_TWO_PI
    if df == INFINITY:
        return gaussian
    return (
        gaussian
        + 0.5 * ((df + n_columns - 1) * log1p(n_columns / df) - n_columns)
        + compute_stirling_remainder(0.5 * (df + n_columns))
        - compute_stirling_remainder(0.5 * df)
    )


def compute_log_minus_excess(log_ratios not None, excesses not None):
    cdef BufferView logs = get_buffer(log_ratios, ANY_SIZE, True)
    cdef BufferView excess_view = get_buffer(excesses, logs.size)
    cdef index i
    cdef int power
    cdef vec excess, ratio, series
    with nogil:
        for i from 0 <= i < logs.size by LANES:
            excess = load_partial(excess_view.doubles + i, logs.size - i)
            # log(1 + excess) = 2 atanh(ratio), whose first term is excess - excess * ratio.
            ratio, series = excess / (excess + 2.0), splat(0)
            for power in range(13, 1, -2):
                series = (series + 2.0 / power) * (ratio * ratio)
            series = where_less(
                vmax(excess, -excess), splat(0.1), (series - excess) * ratio,
                load_partial(logs.doubles + i, logs.size - i) - excess,
            )
            store_partial(logs.doubles + i, series, logs.size - i)
    return log_ratios


cdef inline double log_gamma(double x) noexcept nogil:
    """Replaces the C library's `lgamma`, which writes a global and so is not thread-safe."""
    cdef double product = 1
    while 0 < x < SERIES_START:
        product *= x
        x += 1
    return (x - 0.5) * log(x) - x + 0.5 * LOG_TWO_PI + compute_stirling_remainder(x) - log(product)
