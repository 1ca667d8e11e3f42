# The vector type of simd.h, and the sizes derived from it.
#
# Loops that step by one of these sizes are written `for i from 0 <= i < n by STEP`, because
# Cython turns `range` into a C loop only when its step is a literal.

cdef extern from "simd.h" nogil:
    # Declared as double, so that Cython accepts arithmetic such as a * b + c on vectors.
    ctypedef double vec
    enum:
        LANES
        STRIP_VECTORS
        STRIP_ROWS
    const double ROUNDING_BIAS
    vec splat(double x)
    vec load(const double* source)
    void store(double* target, vec v)
    vec where_less(vec a, vec b, vec then, vec otherwise)
    vec vmax(vec a, vec b)
    vec vsqrt(vec v)
    unsigned lanes_less(vec a, vec b)
    double lane_sum(vec v)
    void store_transposed(double* target, Py_ssize_t stride, const double* block)
    void add_lane_sums(double* target, vec a, vec b, vec c, vec d)
    vec keep_in_register(vec v)
    int count_trailing_zeros(uint64_t bits)
    vec load_partial(const double* source, Py_ssize_t count)
    void prefetch(const void* address)
    vec power_of_two(vec biased_exponent)
    vec split_exponent(vec x, vec* exponent)

cdef enum:
    # A tile of rows stays in cache during an E-step; a strip of rows fits in registers.
    TILE_ROWS = 192
    # An odd number of cache lines, so that the rows of a table do not share cache sets.
    TABLE_STRIDE = 200
    # Columns per register block, and the maximum STRIP_VECTORS on any machine.
    BLOCK = 4

VECTOR_LANES = LANES


cdef inline vec init_sum() noexcept nogil:
    """Return -0.0: the first addition is optimized away, and arrays are not cleared by memset."""
    return splat(-0.0)


cdef inline void add_to(double* target, vec v) noexcept nogil:
    store(target, load(target) + v)


cdef inline double sum_strip(const vec* strip) noexcept nogil:
    cdef vec total = strip[0]
    cdef int v
    for v in range(1, STRIP_VECTORS):
        total = total + strip[v]
    return lane_sum(total)


cdef inline double sum_weighted(
    const double* values, const double* weights, index n_rows, index n_columns=1
) noexcept nogil:
    """Sum `weights * values` over full strips. `values` is one column of `n_columns` per strip."""
    cdef vec totals[STRIP_VECTORS]
    cdef index row
    cdef int v
    for v in range(STRIP_VECTORS):
        totals[v] = init_sum()
    for row from 0 <= row < n_rows by STRIP_ROWS:
        for v in range(STRIP_VECTORS):
            totals[v] = totals[v] + (
                load(weights + row + v * LANES) * load(values + row * n_columns + v * LANES)
            )
    return sum_strip(totals)


cdef inline bint all_less(vec a, vec b) noexcept nogil:
    return lanes_less(a, b) == (1 << LANES) - 1


cdef inline vec clamp(vec v, double low, double high) noexcept nogil:
    return -vmax(splat(-high), -vmax(splat(low), v))


cdef inline double get_lane(vec v, index lane) noexcept nogil:
    cdef double lanes[LANES]
    store(lanes, v)
    return lanes[lane]


cdef inline void store_partial(double* target, vec v, index n_lanes) noexcept nogil:
    cdef double lanes[LANES]
    cdef int lane
    if n_lanes >= LANES:
        store(target, v)
        return
    store(lanes, v)
    for lane in range(LANES):
        if lane < n_lanes:
            target[lane] = lanes[lane]
