# A view of the caller's array, with methods that copy row ranges into the kernels' layouts.

cdef enum:
    CACHE_LINE_BYTES = 64
    # The cache lines that BLOCK float64 columns occupy in one strip.
    LINES_PER_STRIP = BLOCK * STRIP_ROWS // 8


cdef struct Prefetcher:
    # The next tile's memory, as contiguous segments. Kernels prefetch it incrementally, so that
    # memory access overlaps with the arithmetic on the current tile.
    uintptr_t segment
    index offset
    index segment_bytes
    index segment_stride
    index n_segments


cdef inline void prefetch_lines(Prefetcher* prefetcher, index n_lines) noexcept nogil:
    if prefetcher == NULL or prefetcher.n_segments == 0:
        return
    cdef index offset
    cdef index stop = min(prefetcher.offset + n_lines * CACHE_LINE_BYTES, prefetcher.segment_bytes)
    for offset from prefetcher.offset <= offset < stop by CACHE_LINE_BYTES:
        prefetch(<const void*> (prefetcher.segment + offset))
    prefetcher.offset = stop
    if stop == prefetcher.segment_bytes:
        prefetcher.segment += prefetcher.segment_stride
        prefetcher.offset = 0
        prefetcher.n_segments -= 1


cdef inline take_optional(array, indices):
    return None if array is None else array[indices]


@cython.final
@cython.no_gc
cdef class Rows:
    cdef readonly object values, weights, labels, errors, bounds
    cdef readonly bint missing
    # `errors` or `bounds` reshaped to 2-D, or None if there are neither.
    cdef Rows imprecision
    cdef bint correlated_errors
    cdef readonly index n_rows, n_columns
    cdef Py_buffer buffer
    cdef index row_bytes, column_bytes
    cdef Converter converter
    cdef BufferView row_weights, row_labels
    # All rows in strip layout, if `cache_strips` has copied them for reuse across iterations.
    cdef Arena storage
    cdef double* cached_strips

    def __cinit__(
        self, values, weights=None, labels=None, bint missing=False, errors=None, bounds=None
    ):
        PyObject_GetBuffer(values, &self.buffer, PyBUF_RECORDS_RO)
        if self.buffer.ndim == 1:
            self.n_columns, self.column_bytes = 1, self.buffer.itemsize
        elif self.buffer.ndim == 2 and self.buffer.shape[1] > 0:
            self.n_columns, self.column_bytes = self.buffer.shape[1], self.buffer.strides[1]
        else:
            raise ValueError(
                f"values has shape {numpy.shape(values)}, "
                "expected a vector, or a 2-D array with at least one column"
            )
        self.n_rows, self.row_bytes = self.buffer.shape[0], self.buffer.strides[0]
        self.converter = get_converter(get_format_code(&self.buffer), self.buffer.itemsize)
        self.row_weights = get_buffer(weights, self.n_rows)
        self.row_labels = get_buffer(labels, self.n_rows, writable=False, integers=True)
        self.values, self.weights, self.labels, self.missing = values, weights, labels, missing
        if errors is not None or bounds is not None:
            self.read_imprecision(errors, bounds)

    cdef int read_imprecision(self, errors, bounds) except -1:
        cdef index n_rows = self.n_rows, n_columns = self.n_columns, depth = 1
        table = bounds if errors is None else errors
        if table.ndim == 3:
            depth = 2 if errors is None else n_columns
        if errors is not None and bounds is not None:
            raise ValueError("expected either errors or bounds, got both")
        if table.shape not in ((n_rows, n_columns), (n_rows, depth, n_columns)) or (
            bounds is not None and depth != 2
        ):
            raise ValueError(
                f"expected errors or bounds for values of shape {(n_rows, n_columns)}, "
                f"got {'bounds' if errors is None else 'errors'} of shape {table.shape}"
            )
        self.errors, self.bounds = errors, bounds
        self.correlated_errors = errors is not None and table.ndim == 3
        self.imprecision = Rows(table.reshape(n_rows, depth * n_columns))
        return 0

    @property
    def imprecise(self):
        return self.imprecision is not None

    def cache_strips(self):
        cdef index row
        for row in range(self.n_rows if self.row_weights.doubles else 0):
            if self.row_weights.doubles[row] == 0:
                return self
        if self.n_rows and not (self.is_incomplete() or self.cached_strips):
            self.storage = Arena.__new__(Arena)
            self.cached_strips = self.storage.alloc_doubles(
                round_up(self.n_rows, STRIP_ROWS) * self.n_columns
            )
            self.copy_strips(self.cached_strips, 0, self.n_rows)
        return self

    def take(self, indices, weights=None):
        cdef BufferView selection = get_buffer(indices, ANY_SIZE, writable=False, integers=True)
        cdef index i, n_columns = self.n_columns
        for i in range(selection.size):
            if not 0 <= selection.integers[i] < self.n_rows:
                raise IndexError(
                    f"indices[{i}]={selection.integers[i]} is out of range for n_rows={self.n_rows}"
                )
        cdef Arena result = Arena.__new__(Arena)
        cdef double* values = result.alloc_doubles(selection.size * n_columns)
        for i in range(selection.size):
            self.copy_row(values + i * n_columns, selection.integers[i])
        if weights is None and self.weights is not None:
            weights = self.weights[indices]
        return Rows.__new__(
            Rows, result.get_view(values, (selection.size, n_columns)), weights,
            take_optional(self.labels, indices),
            self.missing, take_optional(self.errors, indices), take_optional(self.bounds, indices),
        )

    def replace(self, **changes):
        arguments = {
            "values": self.values, "weights": self.weights, "labels": self.labels,
            "missing": self.missing, "errors": self.errors, "bounds": self.bounds,
        }
        arguments.update(changes)
        return Rows(**arguments)

    cdef inline bint is_incomplete(self) noexcept nogil:
        return self.missing or self.imprecision is not None

    def __dealloc__(self):
        PyBuffer_Release(&self.buffer)

    cdef void reshape_to_row(self) noexcept:
        self.n_rows, self.n_columns, self.column_bytes = 1, self.n_rows, self.row_bytes

    cdef inline const char* get_address(self, index row) noexcept nogil:
        return <const char*> self.buffer.buf + row * self.row_bytes

    cdef inline double get_weight(self, index row) noexcept nogil:
        return self.row_weights.doubles[row] if self.row_weights.doubles else 1

    cdef inline double get_value(self, index row, index column) noexcept nogil:
        cdef double value
        self.converter.convert_block(
            &value, 0, self.get_address(row) + column * self.column_bytes, 1, 0, 1, 0
        )
        return value

    cdef inline bint is_contiguous(self) noexcept nogil:
        return (
            self.column_bytes == self.converter.item_size
            and self.row_bytes == self.n_columns * self.column_bytes
        )

    cdef Prefetcher create_prefetcher(self, index first, index n_rows) noexcept nogil:
        cdef index item_size = self.buffer.itemsize
        cdef uintptr_t start = <uintptr_t> self.get_address(first)
        if self.is_contiguous():
            return Prefetcher(start, 0, n_rows * self.row_bytes, 0, n_rows > 0)
        if self.row_bytes == item_size and n_rows > 0:
            return Prefetcher(start, 0, n_rows * item_size, self.column_bytes, self.n_columns)
        return Prefetcher(0, 0, 0, 0, 0)

    cdef void copy_strips(self, double* strips, index first, index n_rows) noexcept nogil:
        """Copy rows as [strip][column][row in strip]. The last strip is padded with its row 0."""
        cdef index start, n_strip_rows, j
        cdef double* strip
        if self.n_columns == 1:
            # With one column, the strip layout equals the column itself.
            self.converter.convert_block(
                strips, 0, self.get_address(first), 1, 0, n_rows, self.row_bytes
            )
            fill(strips + n_rows, strips[0], round_up(n_rows, STRIP_ROWS) - n_rows)
            return
        for start from 0 <= start < n_rows by STRIP_ROWS:
            n_strip_rows = min(n_rows - start, <index> STRIP_ROWS)
            strip = strips + start * self.n_columns
            copy_block(
                &self.converter, strip, STRIP_ROWS, self.get_address(first + start),
                self.n_columns, self.column_bytes, n_strip_rows, self.row_bytes,
            )
            if n_strip_rows < STRIP_ROWS:
                for j in range(self.n_columns):
                    fill(
                        strip + j * STRIP_ROWS + n_strip_rows, strip[j * STRIP_ROWS],
                        STRIP_ROWS - n_strip_rows,
                    )

    cdef inline void copy_row(self, double* target, index row) noexcept nogil:
        cdef index j
        if self.converter.convert_block == FLOAT64_CONVERTER.convert_block:
            for j in range(self.n_columns):
                target[j] = (<const double*> (self.get_address(row) + j * self.column_bytes))[0]
        else:
            self.copy_rows(target, 0, row, 1)

    cdef void copy_rows(
        self, double* target, index stride, index first, index n_rows
    ) noexcept nogil:
        copy_block(
            &self.converter, target, stride, self.get_address(first),
            n_rows, self.row_bytes, self.n_columns, self.column_bytes,
        )

    cdef void copy_panels(
        self, double* panels, index panel_rows, index first, index n_rows
    ) noexcept nogil:
        """Copy rows as [panel][row][column in panel]. Zeros pad the last panel's rows."""
        cdef index start
        for start from 0 <= start < self.n_columns by STRIP_ROWS:
            if start + STRIP_ROWS > self.n_columns:
                fill(panels + start * panel_rows, 0, n_rows * STRIP_ROWS)
            copy_block(
                &self.converter, panels + start * panel_rows, STRIP_ROWS,
                self.get_address(first) + start * self.column_bytes, n_rows, self.row_bytes,
                min(self.n_columns - start, <index> STRIP_ROWS), self.column_bytes,
            )

    cdef void copy_weights(self, double* target, index first, index n_rows) noexcept nogil:
        """Copy the row weights. The padding rows of the last strip get weight 0."""
        if self.row_weights.doubles:
            copy_doubles(target, self.row_weights.doubles + first, n_rows)
        else:
            fill(target, 1, n_rows)
        fill(target + n_rows, 0, round_up(n_rows, STRIP_ROWS) - n_rows)
