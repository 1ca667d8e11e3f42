# The mass and moments of a standard Gaussian on an interval, accurate in the far tails
# and for narrow intervals.

cdef extern from *:
    """
    /* The mean excess times (x + 4), as a polynomial in (x - 4) / (x + 4), by mpmath.chebyfit. */
    static const double EXCESS_POLYNOMIAL[26] = {
        -3.906712967328505e-08, 1.2092741813969258e-07, 2.840160156567987e-07,
        -1.3026750419347125e-06, -6.640976331250119e-07, 7.464075733573773e-06,
        -1.9553370535132873e-06, -3.10058340101023e-05, 2.5961055667509984e-05,
        0.0001043747773562374, -0.0001505119796174784, -0.0002890349979157957,
        0.0006655572509822367, 0.0005947679786218075, -0.002485806198287187,
        -0.00037356575928000895, 0.007961413170404778, -0.004488592869381738,
        -0.020800454483315568, 0.031656527751079556, 0.03370366766085787,
        -0.13822449149106505, 0.06751792792265662, 0.40195670380644866,
        -1.1822045015192792, 1.804857155915768,
    };
    """
    const double EXCESS_POLYNOMIAL[26]
    # Replaces an infinite bound. Its square is finite.
    const double MAX_BOUND "1e100"
    # If width * (|center| + 1) is below this, a series is more accurate than subtracting tails.
    const double NARROW_THRESHOLD "0.02"


cdef struct IntervalMoments:
    # The log of the interval's mass, plus log(2 pi) / 2.
    vec log_mass
    vec mean
    vec variance


cdef struct TailIntegrals:
    # The integrals of 1, t and t**2 times the density at x + t, over t > 0, divided by
    # the density at x.
    vec mass
    vec first
    vec second


cdef inline vec compute_mean_excess(vec x) noexcept nogil:
    """Return E[Z - x | Z > x] for a standard Gaussian Z and `x` >= 0."""
    cdef vec reciprocal = splat(1) / (x + 4.0)
    return evaluate_polynomial(EXCESS_POLYNOMIAL, 26, (x - 4.0) * reciprocal) * reciprocal


cdef inline TailIntegrals integrate_tail(vec x) noexcept nogil:
    cdef vec excess = compute_mean_excess(x)
    cdef vec mass = splat(1) / (x + excess)
    return TailIntegrals(mass, mass * excess, mass * (1.0 - x * excess))


cdef inline IntervalMoments compute_interval_moments(
    vec lower, vec upper, vec width
) noexcept nogil:
    """`width` is `upper - lower`, computed before standardization rounded the bounds."""
    lower, upper = clamp(lower, -MAX_BOUND, MAX_BOUND), clamp(upper, -MAX_BOUND, MAX_BOUND)
    width = clamp(width, DBL_MIN, MAX_BOUND)
    cdef vec center = (lower + upper) * 0.5, zero = splat(0)
    cdef vec scaled_width = width * (vmax(center, -center) + 1.0)
    cdef IntervalMoments narrow, wide
    if all_less(scaled_width, splat(NARROW_THRESHOLD)):
        return compute_narrow_moments(center, width)
    # Reflect the interval if necessary, so that its center is not negative.
    wide = compute_wide_moments(
        where_less(center, zero, -upper, lower), where_less(center, zero, -lower, upper), width
    )
    wide.mean = where_less(center, zero, -wide.mean, wide.mean)
    if not lanes_less(scaled_width, splat(NARROW_THRESHOLD)):
        return wide
    narrow = compute_narrow_moments(center, width)
    return IntervalMoments(
        where_less(scaled_width, splat(NARROW_THRESHOLD), narrow.log_mass, wide.log_mass),
        where_less(scaled_width, splat(NARROW_THRESHOLD), narrow.mean, wide.mean),
        where_less(scaled_width, splat(NARROW_THRESHOLD), narrow.variance, wide.variance),
    )


cdef inline IntervalMoments compute_narrow_moments(vec center, vec width) noexcept nogil:
    """Expand the log mass about the center. The moments follow from its derivatives."""
    cdef vec square = width * width * 0.25, tilt = center * width * 0.5
    cdef vec tilt_square = tilt * tilt
    cdef vec log_mass = (tilt_square - square) * (1.0 / 6) - center * center * 0.5 - (
        tilt_square * (tilt_square + square * 4.0) - square * square * 2.0
    ) * (1.0 / 180)
    return IntervalMoments(
        log_mass + vlog(width),
        center - tilt * width * (1.0 / 6 - (tilt_square + square * 2.0) * (1.0 / 90)),
        square * (1.0 / 3 - (tilt_square * 3.0 + square * 2.0) * (1.0 / 45)),
    )


cdef inline IntervalMoments compute_wide_moments(vec near, vec far, vec width) noexcept nogil:
    """Subtract the tail at `far` from the tail at `near` or, if `near` < 0, both tails from 1."""
    cdef vec zero = splat(0), origin = vmax(near, zero)
    cdef vec distance = where_less(near, zero, far, width)
    cdef TailIntegrals tail = integrate_tail(vmax(near, -near))
    # Moments are about `origin`, the mode within the interval, and relative to the density there.
    cdef vec density = vexp(near * near * -0.5)
    cdef vec mass = where_less(near, zero, sqrt(2 * PI) - density * tail.mass, tail.mass)
    cdef vec mean = where_less(near, zero, density, tail.first)
    cdef vec second = where_less(near, zero, mass + near * density, tail.second)
    if lanes_less(distance, splat(MAX_BOUND)):
        tail, density = integrate_tail(far), vexp(-distance * (origin + distance * 0.5))
        mass = mass - density * tail.mass
        mean = mean - density * (distance * tail.mass + tail.first)
        second = second - density * (
            distance * (distance * tail.mass + tail.first * 2.0) + tail.second
        )
    cdef vec reciprocal = splat(1) / mass
    mean = mean * reciprocal
    return IntervalMoments(
        vlog(mass) - origin * origin * 0.5, origin + mean,
        vmax(second * reciprocal - mean * mean, zero),
    )
