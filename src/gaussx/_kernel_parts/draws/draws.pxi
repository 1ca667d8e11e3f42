# Draws from Gaussian or Student-t components: standard normals, transformed in place by each row's
# component.

cdef enum:
    # A batch of draws fits in cache, but has enough rows per component to fill its strips.
    MIN_DRAW_BATCH_ROWS = 1024
    DRAW_ROWS_PER_COMPONENT = 128


@cython.final
@cython.no_gc
cdef class Sampler(Arena):
    cdef Components components
    cdef BitGenerator* generator
    # The current batch of rows.
    cdef index n_rows
    cdef double* draws
    cdef index* labels
    # The Student-t factor that multiplies each row's deviation.
    cdef double* row_scales
    # The row indices sorted by component, and each component's start index in `order`.
    cdef index* order
    cdef index* starts
    cdef double* cumulative_weights
    cdef double* variates
    cdef double* normals
    cdef double* deviations

    @staticmethod
    cdef Sampler create(Components components, BitGenerator* generator, index max_rows):
        cdef Sampler self = Sampler.__new__(Sampler)
        cdef index row, n_components = components.n_components
        self.is_scratch = True
        self.components, self.generator = components, generator
        self.labels, self.order = self.alloc_indices(max_rows), self.alloc_indices(max_rows)
        self.row_scales, self.variates = self.alloc_doubles(max_rows), self.alloc_doubles(max_rows)
        self.cumulative_weights = self.alloc_doubles(n_components)
        self.starts = self.alloc_indices(n_components + 1)
        # A single Gaussian uses these defaults unchanged.
        for row in range(max_rows):
            self.labels[row], self.order[row], self.row_scales[row] = 0, row, 1
        if not components.diagonal:
            self.normals = self.alloc_zeros(components.n_columns * STRIP_ROWS)
            self.deviations = self.alloc_doubles(components.n_columns * STRIP_ROWS)
        return self

    cdef void draw_batch(self) noexcept nogil:
        cdef index k, i, stop
        self.starts[0], self.starts[1] = 0, self.n_rows
        if self.components.n_components > 1:
            self.draw_labels()
            if self.components.dfs_ or not self.components.diagonal:
                self.sort_rows()
        fill_normals(self.generator, self.draws, self.n_rows * self.components.n_columns)
        for k in range(self.components.n_components if self.components.dfs_ else 0):
            self.draw_row_scales(k)
        if self.components.diagonal:
            self.scale_rows()
            return
        for k in range(self.components.n_components):
            stop = self.starts[k + 1]
            for i from self.starts[k] <= i < stop by STRIP_ROWS:
                self.transform_strip(k, self.order + i, min(stop - i, <index> STRIP_ROWS))

    cdef void draw_labels(self) noexcept nogil:
        cdef index k, row, half, n_remaining = self.components.n_components, n_rows = self.n_rows
        cdef index* labels = self.labels
        cdef double* cumulative_weights = self.cumulative_weights
        cdef double* uniforms = self.variates
        cdef double total = 0
        for k in range(n_remaining):
            total += self.components.weights_[k]
            cumulative_weights[k] = total
        fill_uniforms(self.generator, uniforms, n_rows)
        scale_doubles(uniforms, total, n_rows)
        # All rows take each step of the binary search together, without a branch.
        memset(labels, 0, n_rows * sizeof(index))
        while n_remaining > 1:
            half = n_remaining // 2
            n_remaining -= half
            for row in range(n_rows):
                labels[row] += (
                    half & -<index> (cumulative_weights[labels[row] + half - 1] <= uniforms[row])
                )

    cdef void sort_rows(self) noexcept nogil:
        cdef index k, row, n_rows = self.n_rows
        cdef const index* labels = self.labels
        cdef index* starts = self.starts
        cdef index* order = self.order
        memset(starts, 0, (self.components.n_components + 1) * sizeof(index))
        for row in range(n_rows):
            starts[labels[row]] += 1
        for k in range(self.components.n_components):
            starts[k + 1] += starts[k]
        for row in reversed(range(n_rows)):
            k = labels[row]
            starts[k] -= 1
            order[starts[k]] = row

    cdef void draw_row_scales(self, index k) noexcept nogil:
        """Draw component `k`'s `row_scales` from gamma-distributed precisions (Bishop 2.161)."""
        cdef index i, n_rows = self.starts[k + 1] - self.starts[k]
        cdef const index* rows = self.order + self.starts[k]
        cdef double* precisions = self.variates
        cdef double df = self.components.dfs_[k]
        if df < INFINITY:
            fill_gammas(self.generator, df / 2, 2 / df, precisions, n_rows)
        else:
            fill(precisions, 1, n_rows)
        for i in range(n_rows):
            precisions[i] = 1 / sqrt(precisions[i])
        for i in range(n_rows):
            self.row_scales[rows[i]] = precisions[i]

    cdef void scale_rows(self) noexcept nogil:
        cdef index row, j, offset, n_columns = self.components.n_columns
        cdef const double* means = self.components.means_
        cdef const double* scales = self.components.factors_
        cdef const double* row_scales = self.row_scales
        cdef const index* labels = self.labels
        cdef double* values = self.draws
        # With one column, the loop over rows can be vectorized.
        if n_columns == 1:
            for row in range(self.n_rows):
                offset = labels[row]
                values[row] = means[offset] + values[row] * scales[offset] * row_scales[row]
            return
        for row in range(self.n_rows):
            offset = labels[row] * n_columns
            for j in range(n_columns):
                values[j] = means[offset + j] + values[j] * scales[offset + j] * row_scales[row]
            values += n_columns

    cdef void transform_strip(self, index k, const index* rows, index n_rows) noexcept nogil:
        cdef index lane, j, n_columns = self.components.n_columns
        cdef const double* mean = self.components.get_mean(k)
        cdef double* normals = self.normals
        cdef double* deviations = self.deviations
        cdef double* values
        cdef double row_scale
        for lane in range(n_rows):
            values = self.draws + rows[lane] * n_columns
            for j in range(n_columns):
                normals[j * STRIP_ROWS + lane] = values[j]
        map_strip(
            LinearMap(self.components.get_factor(k), NULL, NULL, n_columns, n_columns, True),
            normals, deviations, STRIP_ROWS,
        )
        for lane in range(n_rows):
            values, row_scale = self.draws + rows[lane] * n_columns, self.row_scales[rows[lane]]
            for j in range(n_columns):
                values[j] = mean[j] + deviations[j * STRIP_ROWS + lane] * row_scale


def draw_rows(rng, Components components not None, out not None, labels=None):
    cdef index k, row, first, n_rows = len(out)
    for k in range(components.n_components):
        if not components.get_df(k) > 0:
            raise ValueError(f"df must be positive, got {components.get_df(k)} for component {k}")
    cdef BufferView target = get_buffer(out, n_rows * components.n_columns, True)
    cdef BufferView labels_out = get_buffer(labels, n_rows, True, True)
    bit_generator = rng.bit_generator
    cdef index batch_size = min(
        max(DRAW_ROWS_PER_COMPONENT * components.n_components, <index> MIN_DRAW_BATCH_ROWS), n_rows
    )
    cdef Sampler sampler = Sampler.create(components, get_bit_generator(bit_generator), batch_size)
    with bit_generator.lock, nogil:
        for first from 0 <= first < n_rows by batch_size:
            sampler.draws = target.doubles + first * components.n_columns
            sampler.n_rows = min(n_rows - first, batch_size)
            sampler.draw_batch()
            for row in range(sampler.n_rows if labels_out.integers else 0):
                labels_out.integers[first + row] = sampler.labels[row]
    return out
