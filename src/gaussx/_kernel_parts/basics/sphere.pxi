# Unit vectors in D columns, and the Bessel functions of a von Mises-Fisher density on them.
#
# SciPy's `ive` underflows for many columns, and returns NaN above kappa = 1e9.

cdef extern from *:
    # Perron's continued fraction converges slowest for two columns and kappa near 15.
    const int PERRON_TERMS "56"
    # From this hypot(order, kappa), four terms of Debye's expansion have an error below 1e-14.
    const double DEBYE_RADIUS "500.0"
    # From this many columns, transposing the rows costs more than reducing each across lanes.
    const int MIN_WIDE_COLUMNS "24"
    # Outside these bounds, a squared length may have overflowed or lost digits to underflow.
    const double MIN_SQUARED_LENGTH "1e-280"
    const double MAX_SQUARED_LENGTH "1e280"
    # 2**600, which brings the squared length of any other nonzero row into the normal range.
    const double LENGTH_RESCALING "4.149515568880993e180"


cpdef (double, double) compute_spherical_resultant(double kappa, index n_columns) noexcept nogil:
    # Perron's continued fraction for I(D / 2) / I(D / 2 - 1) (Gautschi and Slavik 1978).
    cdef double tail = 0
    cdef int k
    for k in range(PERRON_TERMS, 0, -1):
        tail = (n_columns + 2 * k - 1) * kappa / (n_columns + k + 2 * kappa - tail)
    return kappa / (kappa + (n_columns - tail)), (n_columns - tail) / (kappa + (n_columns - tail))


cpdef double compute_spherical_log_peak(double kappa, index n_columns) noexcept nogil:
    cdef double order = 0.5 * n_columns - 1, radius = hypot(order, kappa)
    cdef double series = 1, term = 1, k = 0, q
    if radius < DEBYE_RADIUS:
        while term > 0.25 * DBL_EPSILON * series:
            k += 1
            term *= 0.25 * kappa * kappa / (k * (order + k))
            series += term
        return log_gamma(order + 1) - (order + 1) * log(PI) - log(2 * series * exp(-kappa))
    # Debye's expansion (DLMF 10.41.3), whose terms are polynomials in q over powers of `radius`.
    q = (order / radius) ** 2
    series = (4465125 + q * (-94121676 + q * (349922430 + q * (-446185740 + q * 185910725))))
    series = (30375 + q * (-369603 + q * (765765 - q * 425425))) + series / (96 * radius)
    series = (81 + q * (-462 + q * 385)) + series / (360 * radius)
    series = (3 - 5 * q) + series / (48 * radius)
    return (
        order * log((order + radius) / (2 * PI)) + 0.5 * log(radius / (2 * PI))
        - order * order / (radius + kappa) - log1p(series / (24 * radius))
    )


cpdef double solve_spherical_concentration(
    double resultant, double variance, index n_columns
) noexcept nogil:
    # kappa = h R / (1 - R**2), where h falls slowly from D to D - 1 as kappa grows. The secant
    # method solves for h, so it works at every scale.
    cdef double scale = resultant / variance, h = n_columns, step = -1, error, previous_error = 0
    cdef double trial, complement
    cdef int iteration
    if not DBL_MIN < scale < MAX_SQUARED_LENGTH:
        return INFINITY if scale > 1 else 0
    for iteration in range(20):
        trial, complement = compute_spherical_resultant(h * scale, n_columns)
        error = h * (scale / trial * complement * (1 + trial) - 1)
        if fabs(error) < 8 * DBL_EPSILON * h or error == previous_error:
            break
        step = step * error / (previous_error - error) if iteration else error
        h, previous_error = h + step, error
    return h * scale


cdef inline vec sum_lane_squares(
    const double* values, index stride, index n_columns
) noexcept nogil:
    cdef vec total = splat(0)
    cdef index j
    for j in range(n_columns):
        total = total + load(values + j * stride) * load(values + j * stride)
    return total


cdef inline unsigned normalize_lanes(double* values, index n_columns) noexcept nogil:
    """Scale LANES rows of a strip to unit length. Return a bit for each row that is zero."""
    cdef vec squares = sum_lane_squares(values, STRIP_ROWS, n_columns), scale
    cdef unsigned is_in_range = (
        lanes_less(splat(MIN_SQUARED_LENGTH), squares)
        & lanes_less(squares, splat(MAX_SQUARED_LENGTH))
    )
    cdef index j
    if is_in_range != (1 << LANES) - 1:
        # Powers of two leave the other lanes' results unchanged.
        scale = where_less(squares, splat(MIN_SQUARED_LENGTH), splat(LENGTH_RESCALING), splat(1))
        scale = where_less(squares, splat(MAX_SQUARED_LENGTH), scale, splat(1 / LENGTH_RESCALING))
        for j in range(n_columns):
            store(values + j * STRIP_ROWS, load(values + j * STRIP_ROWS) * scale)
        squares = sum_lane_squares(values, STRIP_ROWS, n_columns)
    scale = splat(1) / vsqrt(squares) + (squares - squares)
    for j in range(n_columns):
        store(values + j * STRIP_ROWS, load(values + j * STRIP_ROWS) * scale)
    return lanes_less(squares, splat(DBL_MIN))


cdef index write_unit_strip(Tile tile, const double* mean, double* out) noexcept nogil:
    """Implement `write_unit_rows` for a tile of one strip, with a row in each lane."""
    cdef index j, row, n_columns = tile.n_columns
    cdef double* strip = tile.strip_storage
    cdef vec difference, total
    cdef unsigned is_zero
    tile.rows.copy_strips(strip, tile.first, tile.n_rows)
    for row from 0 <= row < tile.n_rows by LANES:
        prefetch_lines(&tile.prefetcher, n_columns)
        is_zero = normalize_lanes(strip + row, n_columns)
        if is_zero:
            return tile.first + row + count_trailing_zeros(is_zero)
        if mean:
            total = splat(0)
            for j in range(n_columns):
                difference = load(strip + j * STRIP_ROWS + row) - mean[j]
                total = total + difference * difference
            store_partial(out + row, total, tile.n_rows - row)
    if not mean:
        copy_transposed(out, n_columns, strip, STRIP_ROWS, tile.n_rows, n_columns)
    return -1


cdef bint write_wide_unit_rows(Tile tile, const double* mean, double* out) noexcept nogil:
    """Do the same a row at a time, with no transpose. Return False for an extreme length."""
    cdef index j, row, n_columns = tile.n_columns
    cdef const double* values = tile.get_row_major()
    cdef double squares, scale
    cdef vec unit, total
    for row in range(tile.n_rows):
        squares = dot(values, values, n_columns)
        if not MIN_SQUARED_LENGTH < squares < MAX_SQUARED_LENGTH:
            return False
        scale, total = 1 / sqrt(squares), splat(0)
        for j from 0 <= j < n_columns by LANES:
            prefetch(values + j + 2 * tile.row_stride)
            unit = load_partial(values + j, n_columns - j) * scale
            if mean:
                unit = unit - load_partial(mean + j, n_columns - j)
                total = total + unit * unit
            else:
                store_partial(out + row * n_columns + j, unit, n_columns - j)
        if mean:
            out[row] = lane_sum(total)
        values += tile.row_stride
    return True


def write_unit_rows(Rows rows not None, index start, index stop, out not None, mean=None):
    cdef index zero_row = -1, width = rows.n_columns if mean is None else 1
    cdef Tile tile = Tile.create(rows, start, stop, STRIP_ROWS)
    cdef BufferView center = get_buffer(mean, rows.n_columns)
    cdef BufferView target = get_buffer(out, (stop - start) * width, True)
    cdef bint is_wide = rows.n_columns >= MIN_WIDE_COLUMNS
    cdef double* results
    tile.allocate_row_major()
    with nogil:
        while zero_row < 0 and tile.load_next_tile():
            results = target.doubles + (tile.first - start) * width
            if not (is_wide and write_wide_unit_rows(tile, center.doubles, results)):
                zero_row = write_unit_strip(tile, center.doubles, results)
    return zero_row
