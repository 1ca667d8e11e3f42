# Splits a box with two bounded columns into segments that one quadrature rule can integrate.
#
# The integrand is steep where the regression line crosses a bound, which tanh-sinh resolves only
# at a segment's end. A breakpoint at zero keeps each segment within one tail.

cdef enum:
    MAX_RECTANGLE_SEGMENTS = 4


cdef bint find_rectangle_columns(
    const BoxSide* sides, const double* masses, index n_columns, index* columns
) noexcept nogil:
    """Return True if exactly two columns are bounded. Write them, the smaller mass first."""
    cdef index j, n_bounded = 0
    for j in range(n_columns):
        # A mass of 0 or NaN is already the box's probability.
        if not masses[j] > 0:
            return False
        if sides[j].lower > -INFINITY or sides[j].upper < INFINITY:
            if n_bounded == 2:
                return False
            columns[n_bounded] = j
            n_bounded += 1
    if n_bounded == 2 and masses[columns[1]] < masses[columns[0]]:
        columns[0], columns[1] = columns[1], columns[0]
    return n_bounded == 2


cdef void write_pair_factor(
    const double* first, const double* second, index n_columns, double* out
) noexcept nogil:
    """Write the 2 by 2 Cholesky factor of the correlations of two rows of a factor."""
    cdef double correlation = dot(first, second, n_columns), residual = 0
    cdef index j
    # 1 - correlation**2 would cancel for nearly dependent columns.
    for j in range(n_columns):
        residual += (second[j] - correlation * first[j]) ** 2
    out[0], out[1], out[2], out[3] = 1, 0, correlation, sqrt(residual)


cdef index write_rectangle_segments(
    BoxSide first, BoxSide second, double correlation, BoxSide* out
) noexcept nogil:
    """Write two sides for each segment of `first`, and return the number of segments."""
    cdef double[3] breakpoints = [0, second.lower / correlation, second.upper / correlation]
    cdef double start = first.lower, stop, point
    cdef index n_segments = 0
    while n_segments == 0 or start < first.upper:
        stop = first.upper
        for point in breakpoints:
            if start < point < stop:
                stop = point
        out[2 * n_segments], out[2 * n_segments + 1] = BoxSide(start, stop, stop - start), second
        start, n_segments = stop, n_segments + 1
    # The bounds of a narrow interval may have been rounded to one value.
    if n_segments == 1:
        out[0].width = first.width
    return n_segments


def split_rectangles(boxes, masses, factor):
    cdef index n_boxes = len(boxes), n_columns = len(factor), b, n_segments = 0, stop
    cdef index capacity = MAX_RECTANGLE_SEGMENTS * n_boxes
    cdef BufferView bounds = get_buffer(ascontiguousarray(boxes), n_boxes * n_columns * 3)
    cdef BufferView side_masses = get_buffer(ascontiguousarray(masses), n_boxes * n_columns)
    cdef BufferView matrix = get_buffer(ascontiguousarray(factor), n_columns * n_columns)
    cdef Arena result = Arena.__new__(Arena)
    cdef int64_t* indices = result.alloc_int64s(capacity)
    cdef BoxSide* segments = <BoxSide*> result.alloc_doubles(capacity * 2 * 3)
    cdef double* factors = result.alloc_doubles(capacity * 4)
    cdef const BoxSide* sides
    cdef index[2] columns
    cdef double[4] pair_factor
    with nogil:
        for b in range(n_boxes):
            sides = <const BoxSide*> bounds.doubles + b * n_columns
            if not find_rectangle_columns(
                sides, side_masses.doubles + b * n_columns, n_columns, columns
            ):
                continue
            write_pair_factor(
                matrix.doubles + columns[0] * n_columns, matrix.doubles + columns[1] * n_columns,
                n_columns, pair_factor,
            )
            stop = n_segments + write_rectangle_segments(
                sides[columns[0]], sides[columns[1]], pair_factor[2], segments + 2 * n_segments
            )
            while n_segments < stop:
                indices[n_segments] = b
                copy_doubles(factors + 4 * n_segments, pair_factor, 4)
                n_segments += 1
    return (
        result.get_view(indices, (n_segments,), INT64),
        result.get_view(segments, (n_segments, 2, 3)),
        result.get_view(factors, (n_segments, 2, 2)),
    )
