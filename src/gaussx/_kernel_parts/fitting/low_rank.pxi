# What mixtures of factor analyzers need beyond the other kernels: the moments of rows with their
# factor scores, and steps for the EM loop whose parameters are not `Components`.

cdef enum:
    # The rows that are added together, so that each sum is loaded and stored once for them all.
    CROSS_BATCH_ROWS = 32


def add_cross_moments(
    Rows rows not None, indices, origin not None, coefficients not None, sums not None
):
    cdef index n_columns = rows.n_columns, n_selected = len(indices)
    cdef index n_sums = coefficients.shape[1], width = round_up(n_columns, STRIP_ROWS)
    cdef index i, j, row, start, batch_size
    cdef BufferView index_view = get_buffer(indices, n_selected, False, True)
    cdef BufferView factors = get_buffer(coefficients, n_selected * n_sums)
    cdef BufferView origin_view = get_buffer(origin, n_columns)
    cdef BufferView out = get_buffer(sums, (n_sums + 1) * n_columns, True)
    cdef Arena scratch = create_scratch_arena()
    cdef double* center = scratch.alloc_zeros(width)
    cdef double* totals = scratch.alloc_zeros((round_up(n_sums, BLOCK) + 1) * width)
    # Both are laid out as [panel][row][column in panel].
    cdef double* panels = scratch.alloc_doubles(CROSS_BATCH_ROWS * width)
    cdef double* factor_panels = scratch.alloc_zeros(
        CROSS_BATCH_ROWS * round_up(n_sums, STRIP_ROWS)
    )
    for i in range(n_selected):
        if not 0 <= index_view.integers[i] < rows.n_rows:
            raise IndexError(f"indices must be in [0, {rows.n_rows}), got {indices[i]}")
    with nogil:
        copy_doubles(center, origin_view.doubles, n_columns)
        for start from 0 <= start < n_selected by CROSS_BATCH_ROWS:
            batch_size = min(n_selected - start, <index> CROSS_BATCH_ROWS)
            for i in range(batch_size):
                row = start + i
                rows.copy_panels(
                    panels + i * STRIP_ROWS, CROSS_BATCH_ROWS, index_view.integers[row], 1
                )
                for j in range(n_sums):
                    factor_panels[get_panel_index(i, j)] = factors.doubles[row * n_sums + j]
            for j from 0 <= j < width by STRIP_ROWS:
                add_cross_panel(
                    panels + j * CROSS_BATCH_ROWS, center + j, factor_panels, batch_size, n_sums,
                    totals + j, width,
                )
        for i in range(n_sums + 1):
            add_scaled(out.doubles + i * n_columns, 1, totals + i * width, n_columns)


cdef inline index get_panel_index(index row, index column) noexcept nogil:
    return (column // STRIP_ROWS * CROSS_BATCH_ROWS + row) * STRIP_ROWS + column % STRIP_ROWS


cdef inline void add_cross_panel(
    double* panel, const double* center, const double* factor_panels, index n_rows, index n_sums,
    double* totals, index width,
) noexcept nogil:
    """Center `panel`, and add its weighted squares and its products with the factors."""
    cdef vec deviation, squares
    cdef index i, j
    for j from 0 <= j < STRIP_ROWS by LANES:
        squares = init_sum()
        for i in range(n_rows):
            deviation = load(panel + i * STRIP_ROWS + j) - load(center + j)
            store(panel + i * STRIP_ROWS + j, deviation)
            squares = squares + deviation * deviation * factor_panels[i * STRIP_ROWS]
        add_to(totals + j, squares)
    for j from 0 <= j < n_sums by BLOCK:
        add_outer_products(
            STRIP_ROWS, factor_panels + get_panel_index(0, j), panel, n_rows,
            totals + (j + 1) * width, width,
        )


@cython.final
@cython.no_gc
cdef class DeferredMStep(MStep):
    cdef Moments moments

    def __init__(self, index n_components, index n_columns, bint is_exact):
        self.n_components, self.n_columns, self.diagonal = n_components, n_columns, True
        self.min_variances, self.is_exact = self.alloc_zeros(n_columns), is_exact
        self.moments = self.allocate_moments()

    cdef Moments allocate_moments(self):
        return create_zero_moments(self.n_components, self.n_columns, True, False)

    cdef int update_parameters(self, Moments moments) except -1 nogil:
        self.moments.copy_from(moments)
        return 0


@cython.final
cdef class MappingEStep(EStep):
    cdef object function

    def __init__(self, DeferredMStep m_step not None, function not None):
        EStep.__init__(self, m_step)
        self.function = function

    cdef int update_moments(self) except -1 nogil:
        with gil:
            return self.call_function()

    cdef int call_function(self) except -1:
        cdef Moments moments = <Moments?> self.function((<DeferredMStep> self.m_step).moments)
        self.moments.require_same_shape(moments)
        self.moments.copy_from(moments)
        return 0
