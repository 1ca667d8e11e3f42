# The M-step's sums with a vector's lanes as columns. This layout suits many columns, and can skip
# the rows where a component's weight is zero.

cdef enum:
    # Rows per packed batch, chosen so that two panels fit in the L1 cache.
    BATCH_ROWS = 96
    # Approximately the number of cache line fetches that a core can have outstanding.
    LINES_PER_BLOCK = 32


cdef struct Batch:
    # The rows with nonzero weight for one component, and the square roots of their weights. Both
    # are NULL for unweighted rows that are already copied into the panels.
    const double** rows
    double* sqrt_weights
    index n_rows


cdef inline void center_panel(
    int n_vectors, Batch batch, index start, Sums sums, double* panel
) noexcept nogil:
    """Add first moments. Pack the rows into `panel` or, if it is NULL, add their squares."""
    cdef vec anchor[STRIP_VECTORS]
    cdef vec first[STRIP_VECTORS]
    cdef vec second[STRIP_VECTORS]
    cdef vec scaled, sqrt_weight
    cdef const double* values
    cdef index row
    cdef int v
    for v in range(n_vectors):
        anchor[v] = load(sums.anchor + start + v * LANES)
        first[v], second[v] = init_sum(), init_sum()
    for row in range(batch.n_rows):
        values = batch.rows[row] + start if batch.rows else panel + row * STRIP_ROWS
        sqrt_weight = splat(batch.sqrt_weights[row] if batch.rows else 1)
        for v in range(n_vectors):
            scaled = (load(values + v * LANES) - anchor[v]) * sqrt_weight
            first[v] = first[v] + scaled * sqrt_weight
            if panel:
                store(panel + row * STRIP_ROWS + v * LANES, scaled)
            else:
                second[v] = second[v] + scaled * scaled
    for v in range(n_vectors):
        add_to(sums.first + start + v * LANES, first[v])
        if not panel:
            add_to(sums.second + start + v * LANES, second[v])


cdef inline void center_batch(Batch batch, Sums sums, double* panels) noexcept nogil:
    cdef index start, n_vectors
    cdef double* panel
    for start from 0 <= start < sums.width by STRIP_ROWS:
        panel = panels + start * BATCH_ROWS if panels else NULL
        n_vectors = (sums.width - start) // LANES
        if n_vectors >= STRIP_VECTORS:
            center_panel(STRIP_VECTORS, batch, start, sums, panel)
        elif n_vectors == 1:
            center_panel(1, batch, start, sums, panel)
        elif n_vectors == 2:
            center_panel(2, batch, start, sums, panel)
        else:
            center_panel(STRIP_VECTORS - 1, batch, start, sums, panel)


cdef void add_batch(
    Batch batch, index n_columns, Sums sums, double* panels, Prefetcher* prefetcher
) noexcept nogil:
    """Add the moments of `batch` to `sums`; only the diagonal ones if `panels` is NULL."""
    cdef index i, first, start
    cdef const double* left
    cdef const double* right
    cdef double* target
    if not panels:
        center_batch(batch, sums, NULL)
        return
    if batch.rows:
        center_batch(batch, sums, panels)
    else:
        center_batch(Batch(NULL, NULL, batch.n_rows), sums, panels)
    for start from 0 <= start < n_columns by STRIP_ROWS:
        right = panels + start * BATCH_ROWS
        first = start
        if LANES >= BLOCK and start + BLOCK < n_columns:
            prefetch_lines(prefetcher, LINES_PER_BLOCK)
            add_corner_products(
                right, batch.n_rows, sums.second + start * (sums.width + 1), sums.width
            )
            first += 2 * BLOCK
        for i from first <= i < n_columns by BLOCK:
            left = panels + (i - i % STRIP_ROWS) * BATCH_ROWS + i % STRIP_ROWS
            target = sums.second + i * sums.width + start
            prefetch_lines(prefetcher, LINES_PER_BLOCK)
            add_outer_products(i + BLOCK - start, left, right, batch.n_rows, target, sums.width)
