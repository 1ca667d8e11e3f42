# The standard Gaussian's cdf and its inverse on vectors, with a small relative error in the tails.
# The polynomials are Chebyshev fits made with mpmath.chebyfit.

cdef extern from *:
    """
    /* The quantile over p - 1/2, in w / 3 - 1, for w = -log(4 p (1 - p)) <= 6 (Giles 2011). */
    static const double CENTRAL_QUANTILE_POLYNOMIAL[26] = {
        -1.1523539220891373e-10, -2.1932226480550847e-10, 1.8457245786865284e-09,
        4.1454772897874886e-10, -1.3399180691394361e-08, 1.6649533234507663e-08,
        4.5054459090106126e-08, -1.7284709178163501e-07, 9.749402920552638e-08,
        7.667379702757629e-07, -2.146497307936325e-06, 8.696598734734876e-08,
        1.2170092057722663e-05, -2.604861942116739e-05, -1.574549817313782e-05,
        0.0001855210932072786, -0.0003043684453949525, -0.00043959911282945627,
        0.002783506403535721, -0.0036042463738415174, -0.008740096357412288, 0.044689056017435815,
        -0.06385713891377312, -0.14606907574098468, 2.050301967920841, 4.592070249249979,
    };
    /* The upper quantile times s**2, in (32 s - 13) / 7, for s = (-log p)**(-1/4). */
    static const double TAIL_QUANTILE_POLYNOMIAL[22] = {
        2.923938503615656e-12, -5.601722539330612e-12, -4.953486713502662e-12,
        -4.937861558298533e-12, 8.551123745828341e-11, -9.199355505748414e-11,
        -1.065332213273276e-10, -7.302515492821925e-10, 4.7492440965699964e-09,
        -4.489525053519686e-09, -1.4465310435337292e-08, -4.7704813347321584e-08,
        5.382895716793704e-07, -1.4657677305660662e-06, 4.580703715547855e-06,
        -3.7516051178726396e-05, 0.0001407096203087916, 0.000669399886156878,
        -0.013556503211636626, -0.0672650178003737, -0.10896824296885596, 1.3544335143345152,
    };
    """
    const double CENTRAL_QUANTILE_POLYNOMIAL[26]
    const double TAIL_QUANTILE_POLYNOMIAL[22]
    # Beyond this distance from the mean, the tail underflows.
    const double MAX_TAIL_DISTANCE "40.0"
    # A subnormal number times 2**64 is normal.
    const double TWO_TO_64 "18446744073709551616.0"


cdef inline vec compute_gaussian_cdf(vec z) noexcept nogil:
    cdef vec zero = splat(0), distance = clamp(vmax(-z, z), 0, MAX_TAIL_DISTANCE)
    # Squaring a root of the density lets the tail become subnormal.
    cdef vec root = vexp(distance * distance * -0.25)
    cdef vec tail = root / ((distance + compute_mean_excess(distance)) * sqrt(2 * PI)) * root
    return where_less(z, zero, tail, where_less(zero, z, 1.0 - tail, z + 0.5))


cdef inline vec compute_gaussian_quantile(vec p) noexcept nogil:
    """Invert the cdf for `p` in (0, 1)."""
    cdef vec tail = -vmax(-p, p - 1.0), offset = p - 0.5
    cdef vec w = -vlog(tail * (1.0 - tail) * 4.0)
    cdef vec central = offset * evaluate_polynomial(
        CENTRAL_QUANTILE_POLYNOMIAL, 26, w * (1.0 / 3) - 1.0
    )
    if all_less(w, splat(6)):
        return central
    cdef vec root = vsqrt(64 / LOG2_E - vlog(tail * TWO_TO_64))
    cdef vec distance = root * evaluate_polynomial(
        TAIL_QUANTILE_POLYNOMIAL, 22, splat(32.0 / 7) / vsqrt(root) - 13.0 / 7
    )
    return where_less(w, splat(6), central, where_less(offset, splat(0), -distance, distance))


cdef object map_gaussian_function(values, bint is_inverse):
    result = numpy.array(values, float64, order="C")
    cdef BufferView array = get_buffer(result, ANY_SIZE, writable=True)
    cdef index i
    cdef vec x, product
    with nogil:
        for i from 0 <= i < array.size by LANES:
            x = load_partial(array.doubles + i, array.size - i)
            if is_inverse:
                # At 0 and 1 the quantile is infinite, and beyond them NaN.
                product = x * (1.0 - x)
                x = where_less(
                    splat(0), product, compute_gaussian_quantile(x),
                    (x - 0.5) * where_less(product, splat(0), splat(NAN), splat(INFINITY)),
                )
            else:
                x = compute_gaussian_cdf(x)
            store_partial(array.doubles + i, x, array.size - i)
    return result


def compute_gaussian_cdfs(z_scores):
    return map_gaussian_function(z_scores, False)


def compute_gaussian_quantiles(probabilities):
    return map_gaussian_function(probabilities, True)
