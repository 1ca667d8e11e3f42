# Elementary functions on vectors. The polynomials are Chebyshev fits made with mpmath.chebyfit.

cdef extern from *:
    # Literals, unlike module variables, are folded into the instructions.
    const double PI "3.141592653589793"
    const double LOG_TWO_PI "1.8378770664093453"
    const double LOG2_E "1.4426950408889634"
    # log 2 in two parts; the first has 32 bits, so its product with an exponent is exact.
    const double LOG_TWO_HEAD "0.6931471803691238"
    const double LOG_TWO_TAIL "1.9082149292705877e-10"
    # Below this the exponential is not a normal number.
    const double MIN_EXPONENT "(-708.0)"
    const double UNDERFLOW_EXPONENT "(-746.0)"
    # The log of an upper bound on the relative error of `exp_strip` with `approximate`.
    const double APPROXIMATE_LOG_ERROR "(-14.5)"


cdef inline vec evaluate_polynomial(const double* coefficients, int n_terms, vec x) noexcept nogil:
    """`coefficients` start at the highest power, and `n_terms` is even."""
    cdef vec square = x * x, odd = splat(coefficients[0]), even = splat(coefficients[1])
    cdef int i
    for i in range(2, n_terms, 2):
        odd, even = odd * square + coefficients[i], even * square + coefficients[i + 1]
    return even + odd * x


cdef inline void apply_horner_step(
    vec* even, vec* odd, const vec* square, double even_coefficient, double odd_coefficient
) noexcept nogil:
    cdef int v
    for v in range(STRIP_VECTORS):
        even[v] = even[v] * square[v] + even_coefficient
        odd[v] = odd[v] * square[v] + odd_coefficient


cdef inline void exp_strip(vec* x, double cutoff, bint approximate) noexcept nogil:
    """Exponentiate a strip in place, giving zero below `cutoff`.

    The vectors, and the even and odd terms, are interleaved to hide instruction latency.
    """
    cdef vec power[STRIP_VECTORS]
    cdef vec remainder[STRIP_VECTORS]
    cdef vec square[STRIP_VECTORS]
    cdef vec even[STRIP_VECTORS]
    cdef vec odd[STRIP_VECTORS]
    cdef vec rounded, exponent, excess
    cdef int v
    for v in range(STRIP_VECTORS):
        rounded = x[v] * LOG2_E + ROUNDING_BIAS
        exponent = rounded - ROUNDING_BIAS
        power[v] = power_of_two(rounded)
        remainder[v] = x[v] - exponent * LOG_TWO_HEAD
        if not approximate:
            remainder[v] = remainder[v] - exponent * LOG_TWO_TAIL
        square[v] = remainder[v] * remainder[v]
        even[v] = splat(0.041833804078406464 if approximate else 2.7620088445409746e-07)
        odd[v] = splat(0.008357200148445668 if approximate else 2.510038549551032e-08)
    if approximate:
        apply_horner_step(even, odd, square, 0.49999748990027465, 0.16666630825186785)
    else:
        apply_horner_step(even, odd, square, 2.4801521295954376e-05, 2.7557268459997064e-06)
        apply_horner_step(even, odd, square, 0.0013888888917213717, 0.00019841269863053618)
        apply_horner_step(even, odd, square, 0.04166666666662413, 0.008333333333330062)
        apply_horner_step(even, odd, square, 0.5000000000000001, 0.16666666666666669)
    for v in range(STRIP_VECTORS):
        excess = remainder[v] + square[v] * (even[v] + odd[v] * remainder[v])
        x[v] = where_less(x[v], splat(cutoff), splat(0), power[v] + power[v] * excess)


cdef inline vec vexp(vec x) noexcept nogil:
    """Return exp(x), which must not overflow. The compiler merges the strip's equal vectors."""
    cdef vec strip[STRIP_VECTORS]
    cdef int v
    for v in range(STRIP_VECTORS):
        strip[v] = x
    exp_strip(strip, MIN_EXPONENT, False)
    return strip[0]


cdef inline vec vlog(vec x) noexcept nogil:
    """Return log(x) for a normal, positive `x`, and NaN for infinity and NaN."""
    cdef vec exponent
    cdef vec excess = split_exponent(x, &exponent) - 1.0
    # log(1 + excess) = 2 atanh(ratio) = excess - ratio * (excess - series)
    cdef vec ratio = excess / (excess + 2.0)
    cdef vec square = ratio * ratio
    cdef vec fourth = square * square
    cdef vec even = (fourth * 0.14616576421644387 + 0.18182889433757515) * fourth
    cdef vec odd = (fourth * 0.15331711346672997 + 0.22222211130560726) * fourth
    even = (even + 0.28571428626001427) * fourth + 0.666666666666667
    cdef vec series = even * square + (odd + 0.3999999999989945) * fourth
    cdef vec small_terms = exponent * LOG_TWO_TAIL + (x - x) - ratio * (excess - series)
    return exponent * LOG_TWO_HEAD + (excess + small_terms)


cdef inline vec vlog1p(vec x) noexcept nogil:
    cdef vec rounded = x + 1.0
    return vlog(rounded) + (x - (rounded - 1.0)) / rounded


cdef inline vec vsin(vec x) noexcept nogil:
    """Return sin(x) for `x` in [-pi/2, pi/2]."""
    cdef vec square = x * x
    cdef vec fourth = square * square
    cdef vec even = (fourth * -7.643969031052769e-13 - 2.5052107616384595e-08) * fourth
    cdef vec odd = (fourth * 2.731428986122616e-15 + 1.6058977272815506e-10) * fourth
    even = (even - 0.00019841269841254955) * fourth - 0.16666666666666666
    odd = (odd + 2.755731921915843e-06) * fourth + 0.008333333333333316
    return x + x * square * (even + odd * square)


cdef void exp_doubles(double* values, index n_values) noexcept nogil:
    """Exponentiate in place, with the C library's `exp` where the result is not a normal number."""
    cdef vec strip[STRIP_VECTORS]
    cdef vec max_abs
    cdef index start, i
    cdef int v
    for start from 0 <= start < n_values by STRIP_ROWS:
        max_abs = splat(0)
        for v in range(STRIP_VECTORS):
            strip[v] = load_partial(values + start + v * LANES, n_values - start - v * LANES)
            max_abs = vmax(vmax(strip[v], -strip[v]), max_abs)
        exp_strip(strip, MIN_EXPONENT, False)
        if all_less(max_abs, splat(-MIN_EXPONENT)):
            for v in range(STRIP_VECTORS):
                store_partial(values + start + v * LANES, strip[v], n_values - start - v * LANES)
        else:
            for i in range(start, min(start + STRIP_ROWS, n_values)):
                values[i] = (
                    (<double*> strip)[i - start] if fabs(values[i]) < -MIN_EXPONENT else
                    0 if values[i] < UNDERFLOW_EXPONENT else exp(values[i])
                )


def exp_in_place(values):
    cdef BufferView array = get_buffer(values, ANY_SIZE, writable=True)
    with nogil:
        exp_doubles(array.doubles, array.size)


def exp_scalar(double value):
    exp_doubles(&value, 1)
    return value


def log_in_place(values):
    cdef BufferView array = get_buffer(values, ANY_SIZE, writable=True)
    cdef index i
    cdef vec x
    with nogil:
        for i from 0 <= i < array.size by LANES:
            x = load_partial(array.doubles + i, array.size - i)
            store_partial(array.doubles + i, vlog(x), array.size - i)
