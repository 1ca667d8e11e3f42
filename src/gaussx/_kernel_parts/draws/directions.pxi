# Von Mises-Fisher draws: the angle from the mean by rejection (Wood 1994), the rest from normals.

cdef enum:
    # A chunk of draws has about this many values, so that its normals stay in cache.
    DIRECTION_CHUNK_CELLS = 16384


cdef index draw_squared_half_tangents(
    BitGenerator* generator, double kappa, index n_columns, double* out, index n_requested
) noexcept nogil:
    """Write tan(angle / 2)**2 for up to VARIATES_PER_CHUNK draws, and return their number.

    Unlike the cosine, it keeps the relative accuracy of a small angle.
    """
    cdef double angles[VARIATES_PER_CHUNK]
    cdef double log_probabilities[VARIATES_PER_CHUNK]
    cdef double shape = 0.5 * (n_columns - 1), scale = shape / (kappa + hypot(kappa, shape))
    cdef index i, n_proposals = count_proposals(n_requested)
    cdef double rate
    cdef Circle circle = UNIT_PERIOD_CIRCLE
    cdef vec coordinate, first, second, ratio
    fill_uniforms(generator, out, n_proposals)
    if n_columns == 3:
        # sin(angle / 2)**2 is a truncated exponential, whose cdf has an inverse in closed form.
        rate = max(2 * kappa, ZERO_KAPPA)
        scale = expm1(-rate)
        for i from 0 <= i < n_proposals by LANES:
            first = vlog1p(load(out + i) * scale) * (-1 / rate)
            store(out + i, first / vmax(1.0 - first, splat(DBL_EPSILON)))
        return min(n_proposals, n_requested)
    fill_uniforms(generator, angles, n_proposals)
    # A uniform direction's coordinate is a radius times a cosine (Ulrich 1984).
    if n_columns == 2:
        fill(out, 0, n_proposals)
    else:
        for i from 0 <= i < n_proposals by LANES:
            store(out + i, vlog(1.0 - load(out + i)) * (2.0 / (n_columns - 2)))
        exp_doubles(out, n_proposals)
    for i from 0 <= i < n_proposals by LANES:
        coordinate = (1.0 - versine(load(angles + i) - 0.5, &circle)) * vsqrt(1.0 - load(out + i))
        first = vmax(1.0 + coordinate, splat(0))
        second = vmax(1.0 - coordinate, splat(DBL_EPSILON))
        ratio = (first + second) * (0.5 + 0.5 * scale) / (second + first * scale)
        store(log_probabilities + i, (vlog(ratio) + (1.0 - ratio)) * (2 * shape))
        store(out + i, first * scale / second)
    return min(filter_accepted(generator, out, log_probabilities, n_proposals), n_requested)


cdef inline void orient_lanes(
    vec* out, const double* normals, index stride, const double* mean, index n_columns,
    vec squared_half_tangent,
) noexcept nogil:
    """Write unit vectors at the specified angles from `mean`, from `n_columns - 1` normals each."""
    # Build them about the first axis, which a Householder reflection maps to -sign * mean.
    cdef vec reciprocal = splat(1) / (squared_half_tangent + 1.0), projection = splat(0)
    cdef vec cosine = (1.0 - squared_half_tangent) * reciprocal
    cdef vec scale = reciprocal * 2.0 * vsqrt(
        squared_half_tangent / sum_lane_squares(normals, stride, n_columns - 1)
    )
    cdef index j
    for j in range(1, n_columns):
        out[j] = load(normals + (j - 1) * stride) * scale
        projection = projection + out[j] * mean[j]
    out[0] = cosine * mean[0] - projection * copysign(1, mean[0])
    cdef vec coefficient = cosine - projection * (1 / (1 + fabs(mean[0])))
    for j in range(1, n_columns):
        out[j] = out[j] + coefficient * mean[j]


def draw_von_mises_fisher(rng, mean not None, double kappa, out not None):
    cdef index i, n_draws, n_remaining = len(out), n_columns = len(mean)
    if not (n_columns >= 2 and 0 <= kappa < INFINITY):
        raise ValueError(
            f"expected len(mean) >= 2 and a finite kappa >= 0, got {n_columns} and {kappa}"
        )
    cdef BufferView direction = get_buffer(mean, n_columns)
    cdef BufferView target = get_buffer(out, n_remaining * n_columns, True)
    cdef index chunk_rows = min(DIRECTION_CHUNK_CELLS // n_columns + 1, n_remaining)
    cdef Arena scratch = create_scratch_arena()
    cdef double* tangents = scratch.alloc_doubles(VARIATES_PER_CHUNK)
    cdef double* normals = scratch.alloc_zeros(chunk_rows * n_columns + LANES)
    cdef double* lanes = scratch.alloc_doubles(n_columns * LANES)
    cdef double* rows = target.doubles
    bit_generator = rng.bit_generator
    cdef BitGenerator* generator = get_bit_generator(bit_generator)
    with bit_generator.lock, nogil:
        while n_remaining:
            n_draws = draw_squared_half_tangents(
                generator, kappa, n_columns, tangents, min(chunk_rows, n_remaining)
            )
            fill_normals(generator, normals, n_draws * (n_columns - 1))
            for i from 0 <= i < n_draws by LANES:
                orient_lanes(
                    <vec*> lanes, normals + i, n_draws, direction.doubles, n_columns,
                    load(tangents + i),
                )
                copy_transposed(
                    rows + i * n_columns, n_columns, lanes, LANES, min(n_draws - i, <index> LANES),
                    n_columns,
                )
            rows, n_remaining = rows + n_draws * n_columns, n_remaining - n_draws
    return out
