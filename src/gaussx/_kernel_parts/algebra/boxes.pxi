# The integrand of a box's probability under a Gaussian. Each column is drawn within its bounds
# given the earlier ones, and the integrand is the product of the masses between the bounds.

cdef enum:
    # Each column is processed for this many vectors of points, which hides instruction latency.
    BOX_BATCH_VECTORS = 16


cdef struct BoxSide:
    double lower, upper, width


cdef struct IntervalMass:
    vec mass
    # The smaller of the two tails outside the interval.
    vec outer_tail
    # Positive where that is the upper tail.
    vec center


cdef inline IntervalMass compute_interval_mass(vec lower, vec upper, double width) noexcept nogil:
    lower, upper = clamp(lower, -MAX_BOUND, MAX_BOUND), clamp(upper, -MAX_BOUND, MAX_BOUND)
    cdef vec center = (lower + upper) * 0.5, start = -vmax(-lower, upper), outer_tail = splat(0)
    if lanes_less(splat(-MAX_TAIL_DISTANCE), start):
        outer_tail = compute_gaussian_cdf(start)
    cdef vec mass = compute_gaussian_cdf(-vmax(-upper, lower)) - outer_tail
    if width < NARROW_THRESHOLD:
        mass = where_less(
            (vmax(center, -center) + 1.0) * width, splat(NARROW_THRESHOLD),
            vexp(compute_narrow_moments(center, splat(width)).log_mass - 0.5 * LOG_TWO_PI), mass,
        )
    return IntervalMass(mass, outer_tail, center)


cdef inline vec draw_in_interval(IntervalMass interval, vec uniform, bint is_first) noexcept nogil:
    cdef vec zero = splat(0)
    # Column 0 is mirrored for all points or none, so it skips 1 - u, which would round small u.
    if not is_first:
        uniform = where_less(zero, interval.center, 1.0 - uniform, uniform)
    cdef vec z = compute_gaussian_quantile(
        clamp(interval.outer_tail + interval.mass * uniform, DBL_MIN, 1 - DBL_EPSILON / 2)
    )
    return where_less(zero, interval.center, -z, z)


cdef void evaluate_box_batch(
    const BoxSide* box, const double* factor, index n_columns, const double* uniforms,
    index stride, index n_points, vec* draws, double* out,
) noexcept nogil:
    """Evaluate at most `BOX_BATCH_VECTORS` vectors of points."""
    cdef IntervalMass intervals[BOX_BATCH_VECTORS]
    cdef vec products[BOX_BATCH_VECTORS]
    cdef index i, j, v, n_vectors = (n_points + LANES - 1) // LANES
    cdef double reciprocal
    cdef vec center
    for j in range(n_columns):
        reciprocal = 1 / max(factor[j * n_columns + j], DBL_MIN)
        for v in range(n_vectors):
            center = splat(0)
            for i in range(j):
                center = center + draws[i * BOX_BATCH_VECTORS + v] * factor[j * n_columns + i]
            # The first column's interval is the same for every point.
            intervals[v] = intervals[0] if v and not j else compute_interval_mass(
                (box[j].lower - center) * reciprocal, (box[j].upper - center) * reciprocal,
                box[j].width * reciprocal,
            )
            products[v] = intervals[v].mass * (products[v] if j else splat(1))
        for v in range(n_vectors if j < n_columns - 1 else 0):
            draws[j * BOX_BATCH_VECTORS + v] = draw_in_interval(
                intervals[v],
                load_partial(uniforms + j * stride + v * LANES, n_points - v * LANES),
                j == 0,
            )
    for v in range(n_vectors):
        store_partial(out + v * LANES, products[v], n_points - v * LANES)


def evaluate_box_integrands(boxes, factors, uniforms):
    cdef index n_boxes = len(boxes), n_columns = len(uniforms) + 1, n_points = uniforms.shape[1]
    cdef index b, start, batch_size = BOX_BATCH_VECTORS * LANES
    cdef BufferView bounds = get_buffer(ascontiguousarray(boxes), n_boxes * 3 * n_columns)
    cdef BufferView matrices = get_buffer(
        ascontiguousarray(factors), n_boxes * n_columns * n_columns
    )
    cdef BufferView points = get_buffer(ascontiguousarray(uniforms), (n_columns - 1) * n_points)
    result = numpy.empty((n_boxes, n_points))
    cdef BufferView out = get_buffer(result, ANY_SIZE, writable=True)
    cdef Arena scratch = create_scratch_arena()
    cdef vec* draws = <vec*> scratch.alloc_doubles(n_columns * batch_size)
    with nogil:
        for b in range(n_boxes):
            for start from 0 <= start < n_points by batch_size:
                evaluate_box_batch(
                    <const BoxSide*> bounds.doubles + b * n_columns,
                    matrices.doubles + b * n_columns * n_columns, n_columns,
                    points.doubles + start, n_points, min(n_points - start, batch_size), draws,
                    out.doubles + b * n_points + start,
                )
    return result
