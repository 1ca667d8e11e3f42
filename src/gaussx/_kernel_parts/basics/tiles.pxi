# The float64 tiles that the kernels work on: a few hundred rows, which stay in cache.


cdef inline index get_strip_index(index row, index column, index n_columns) noexcept nogil:
    return row // STRIP_ROWS * STRIP_ROWS * n_columns + column * STRIP_ROWS + row % STRIP_ROWS


@cython.final
@cython.no_gc
cdef class Tile(Arena):
    """Iterates over a row range tile by tile, and creates each layout on first access."""

    cdef Rows rows
    cdef index first, stop, n_rows, n_padded, capacity, n_columns, row_stride
    cdef double* strip_storage
    cdef double* row_storage
    # Null until the current tile has been converted to that layout.
    cdef double* strip_major
    cdef double* row_major
    cdef Prefetcher prefetcher
    # True if one tile can be so slow that signals (Ctrl-C) must be checked after each.
    cdef bint checks_interrupt

    @staticmethod
    cdef Tile create(Rows rows, index start, index stop, index max_rows=TILE_ROWS):
        """`max_rows` may exceed TILE_ROWS only if the caller uses no TABLE_STRIDE tables."""
        if rows is None or not 0 <= start <= stop <= rows.n_rows:
            raise ValueError(
                f"expected 0 <= start <= stop <= n_rows, got start={start}, stop={stop}, "
                f"n_rows={None if rows is None else rows.n_rows}"
            )
        cdef Tile self = Tile.__new__(Tile)
        self.is_scratch = True
        self.rows, self.first, self.stop, self.n_columns = rows, start, stop, rows.n_columns
        self.capacity = round_up(min(stop - start, max_rows), STRIP_ROWS)
        self.strip_storage = self.alloc_doubles(self.capacity * self.n_columns)
        return self

    cdef int allocate_row_major(self) except -1:
        self.row_storage = self.alloc_doubles(self.capacity * get_padded_width(self.n_columns))
        return 0

    cdef inline void set_range(self, index start, index stop) noexcept nogil:
        self.first, self.stop, self.n_rows = start, stop, 0

    cdef bint load_next_tile(self) except -1 nogil:
        if self.checks_interrupt:
            check_interrupt()
        self.first += self.n_rows
        self.n_rows = min(self.stop - self.first, self.capacity)
        self.n_padded = round_up(self.n_rows, STRIP_ROWS)
        self.strip_major = self.row_major = NULL
        cdef index next_start = self.stop if self.rows.cached_strips else self.first + self.n_rows
        self.prefetcher = self.rows.create_prefetcher(
            next_start, min(self.stop - next_start, self.capacity)
        )
        return self.n_rows > 0

    cdef inline bint can_alias_input(self, ConvertFunction convert) noexcept nogil:
        """Return True if the input is one column of `convert`'s dtype, usable without a copy.

        Padding, row weights and missing values all require writing to the strips.
        """
        return (
            self.n_columns == 1
            and self.n_rows == self.n_padded
            and self.rows.converter.convert_block == convert
            and self.rows.is_contiguous()
            and not (self.rows.is_incomplete() or self.rows.row_weights.doubles)
        )

    cdef inline bint has_cached_strips(self) noexcept nogil:
        return self.rows.cached_strips != NULL and self.first % STRIP_ROWS == 0 and (
            self.n_rows == self.n_padded or self.first + self.n_rows == self.rows.n_rows
        )

    cdef double* get_strips(self) noexcept nogil:
        if self.strip_major:
            return self.strip_major
        if self.has_cached_strips():
            self.strip_major = self.rows.cached_strips + self.first * self.n_columns
        elif self.can_alias_input(FLOAT64_CONVERTER.convert_block):
            self.strip_major = <double*> self.rows.get_address(self.first)
        else:
            self.strip_major = self.strip_storage
            self.rows.copy_strips(self.strip_major, self.first, self.n_rows)
        return self.strip_major

    cdef void load_weights(self, double* weights, const double* finite_row) noexcept nogil:
        """Copy the weights. Set zero-weight rows to `finite_row`, because 0 * inf is NaN."""
        cdef index row, j
        self.rows.copy_weights(weights, self.first, self.n_rows)
        if self.rows.row_weights.doubles and not self.has_cached_strips():
            for row in range(self.n_padded):
                for j in range(self.n_columns if weights[row] == 0 else 0):
                    self.get_strips()[get_strip_index(row, j, self.n_columns)] = finite_row[j]

    cdef double* get_row_major(self) noexcept nogil:
        """Return the rows `row_stride` apart. Full vectors may be read past a row's end."""
        cdef index width = get_padded_width(self.n_columns)
        cdef index rows_after = self.rows.n_rows - self.first - self.n_rows
        if self.row_major:
            return self.row_major
        if (
            self.rows.converter.convert_block == FLOAT64_CONVERTER.convert_block
            and self.rows.is_contiguous()
            and rows_after * self.n_columns >= width - self.n_columns
            and not self.rows.is_incomplete()
        ):
            self.row_major = <double*> self.rows.get_address(self.first)
            self.row_stride = self.n_columns
        else:
            self.row_major, self.row_stride = self.row_storage, width
            fill(self.row_major, 0, self.n_rows * width if width > self.n_columns else 0)
            self.rows.copy_rows(self.row_major, width, self.first, self.n_rows)
        return self.row_major


cdef inline index get_padded_width(index n_columns) noexcept nogil:
    return round_up(n_columns, max(<index> LANES, <index> BLOCK))
