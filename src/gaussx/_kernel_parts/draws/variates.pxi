# Random numbers from a NumPy generator's uniforms.
#
# The uniforms are consumed in an order that is independent of `LANES`, so a seed gives the same
# draws, up to rounding, on every instruction set.

cdef enum:
    # The largest value of `LANES` on any instruction set.
    PAIRS_PER_GROUP = 8
    VARIATES_PER_GROUP = 2 * PAIRS_PER_GROUP
    # Short loops over a chunk that stays in cache overlap their latencies better than one loop.
    VARIATES_PER_CHUNK = 32 * VARIATES_PER_GROUP
    # Rejection samplers propose one extra value per this many requested, to cover rejections.
    EXTRA_PROPOSAL_DIVISOR = 16
    # `kappa` times this must be finite, so that no intermediate value overflows.
    KAPPA_OVERFLOW_MARGIN = 8

cdef extern from *:
    # Above this shape a gamma proposal is exact up to rounding, and rounding error would dominate
    # the acceptance test.
    const double MAX_REJECTION_SHAPE "1e14"


cdef struct BitGenerator:
    # The start of the structure that NumPy publishes as bitgen_t.
    void* state
    uint64_t (*next_uint64)(void* state) noexcept nogil
    uint32_t (*next_uint32)(void* state) noexcept nogil
    double (*next_double)(void* state) noexcept nogil


cdef BitGenerator* get_bit_generator(bit_generator) except NULL:
    return <BitGenerator*> PyCapsule_GetPointer(bit_generator.capsule, "BitGenerator")


cdef Circle UNIT_PERIOD_CIRCLE = create_circle(1)


cdef inline void fill_uniforms(BitGenerator* generator, double* out, index n_draws) noexcept nogil:
    cdef index i
    for i in range(n_draws):
        out[i] = generator.next_double(generator.state)


cdef void fill_normals(BitGenerator* generator, double* out, index n_draws) noexcept nogil:
    """Use the Box-Muller transform; the first half of each group gives the radii."""
    cdef double values[VARIATES_PER_CHUNK]
    cdef Circle circle = UNIT_PERIOD_CIRCLE
    cdef index start, chunk_size, group, i
    cdef vec radius, angle
    for start from 0 <= start < n_draws by VARIATES_PER_CHUNK:
        chunk_size = min(round_up(n_draws - start, VARIATES_PER_GROUP), <index> VARIATES_PER_CHUNK)
        fill_uniforms(generator, values, chunk_size)
        for group from 0 <= group < chunk_size by VARIATES_PER_GROUP:
            for i from group <= i < group + PAIRS_PER_GROUP by LANES:
                store(values + i, vlog(1.0 - load(values + i)))
        for group from 0 <= group < chunk_size by VARIATES_PER_GROUP:
            for i from group <= i < group + PAIRS_PER_GROUP by LANES:
                radius = vsqrt(load(values + i) * -2.0)
                angle = load(values + i + PAIRS_PER_GROUP) - 0.5
                store(values + i, radius * (1.0 - versine(angle, &circle)))
                store(values + i + PAIRS_PER_GROUP, radius * sine(angle, &circle))
        copy_doubles(out + start, values, min(n_draws - start, chunk_size))


cdef inline index count_proposals(index n_requested) noexcept nogil:
    return min(
        round_up(n_requested + n_requested // EXTRA_PROPOSAL_DIVISOR, VARIATES_PER_GROUP),
        <index> VARIATES_PER_CHUNK,
    )


cdef index filter_accepted(
    BitGenerator* generator, double* proposals, const double* log_probabilities, index n_proposals
) noexcept nogil:
    """Move the accepted `proposals` to the front, and return their number."""
    cdef double log_uniforms[VARIATES_PER_CHUNK]
    cdef index i, n_accepted = 0
    fill_uniforms(generator, log_uniforms, n_proposals)
    for i from 0 <= i < n_proposals by LANES:
        store(log_uniforms + i, vlog(1.0 - load(log_uniforms + i)))
    for i in range(n_proposals):
        proposals[n_accepted] = proposals[i]
        n_accepted += log_uniforms[i] <= log_probabilities[i]
    return n_accepted


cdef void fill_gammas(
    BitGenerator* generator, double shape, double scale, double* out, index n_draws
) noexcept nogil:
    """Rejection-sample from cubed normals (Marsaglia and Tsang 2000). No draw underflows to 0."""
    cdef double proposals[VARIATES_PER_CHUNK]
    cdef double log_values[VARIATES_PER_CHUNK]
    cdef double mode = shape + (shape < 1) - 1.0 / 3
    cdef double width = 1 / (3 * sqrt(mode))
    cdef double weight = 3 * mode if mode < MAX_REJECTION_SHAPE else 0
    cdef index i, chunk_size, n_done = 0
    cdef vec step, root, log_ratio
    while n_done < n_draws:
        chunk_size = count_proposals(n_draws - n_done)
        fill_normals(generator, proposals, chunk_size)
        for i from 0 <= i < chunk_size by LANES:
            step = load(proposals + i) * width
            root = step + 1.0
            log_ratio = vlog1p(step) - step * (1.0 - step * (0.5 - step * (1.0 / 3)))
            store(log_values + i, where_less(splat(0), root, log_ratio * weight, splat(-INFINITY)))
            store(proposals + i, root * root * root * mode)
        chunk_size = min(
            filter_accepted(generator, proposals, log_values, chunk_size), n_draws - n_done
        )
        if shape < 1:
            # Multiplying by uniform ** (1 / shape) converts Gamma(shape + 1) to Gamma(shape).
            fill_uniforms(generator, log_values, chunk_size)
            for i from 0 <= i < chunk_size by LANES:
                store(log_values + i, vlog(1.0 - load(log_values + i)) / splat(shape))
            exp_doubles(log_values, chunk_size)
            for i in range(chunk_size):
                proposals[i] *= log_values[i]
        for i in range(chunk_size):
            out[n_done + i] = max(proposals[i] * scale, DBL_MIN)
        n_done += chunk_size


cdef void fill_von_mises(
    BitGenerator* generator, double mean, double kappa, double period, double* out, index n_draws
) noexcept nogil:
    """Rejection-sample from a wrapped Cauchy (Best and Fisher 1979), in half-angle tangents.

    Unlike the usual cosines, these have no cancellation at very small or very large `kappa`.
    """
    cdef double tangents[VARIATES_PER_CHUNK]
    cdef double log_values[VARIATES_PER_CHUNK]
    cdef double squared_width = 1 / (2 * kappa + hypot(1, 2 * kappa)), width = sqrt(squared_width)
    cdef index i, chunk_size, n_done = 0
    cdef vec uniform, tangent, envelope_ratio
    while n_done < n_draws:
        chunk_size = count_proposals(n_draws - n_done)
        fill_uniforms(generator, tangents, chunk_size)
        for i from 0 <= i < chunk_size by LANES:
            uniform = load(tangents + i) - 0.5
            tangent = vsin(uniform * PI) / vsin((0.5 - vmax(uniform, -uniform)) * PI) * width
            envelope_ratio = tangent * tangent
            envelope_ratio = (
                envelope_ratio / (envelope_ratio + 1.0) * (2 * kappa) + 0.5 * (1 + squared_width)
            )
            store(tangents + i, tangent)
            store(log_values + i, vlog(envelope_ratio) + (1.0 - envelope_ratio))
        chunk_size = min(
            filter_accepted(generator, tangents, log_values, chunk_size), n_draws - n_done
        )
        for i in range(chunk_size):
            out[n_done + i] = mean + atan(tangents[i]) * (period / PI)
        n_done += chunk_size


def draw_normals(rng, out not None):
    cdef BufferView target = get_buffer(out, ANY_SIZE, True)
    bit_generator = rng.bit_generator
    cdef BitGenerator* generator = get_bit_generator(bit_generator)
    with bit_generator.lock, nogil:
        fill_normals(generator, target.doubles, target.size)
    return out


def draw_gammas(rng, double shape, double scale, out not None):
    if not 0 < shape < INFINITY:
        raise ValueError(f"shape must be positive and finite, got {shape}")
    cdef BufferView target = get_buffer(out, ANY_SIZE, True)
    bit_generator = rng.bit_generator
    cdef BitGenerator* generator = get_bit_generator(bit_generator)
    with bit_generator.lock, nogil:
        fill_gammas(generator, shape, scale, target.doubles, target.size)
    return out


def draw_von_mises(rng, double mean, double kappa, double period, out not None):
    if not 0 <= KAPPA_OVERFLOW_MARGIN * kappa < INFINITY:
        raise ValueError(
            f"kappa must be in [0, {DBL_MAX / KAPPA_OVERFLOW_MARGIN:.3g}], got {kappa}"
        )
    cdef BufferView target = get_buffer(out, ANY_SIZE, True)
    bit_generator = rng.bit_generator
    cdef BitGenerator* generator = get_bit_generator(bit_generator)
    with bit_generator.lock, nogil:
        fill_von_mises(generator, mean, kappa, period, target.doubles, target.size)
    return out
