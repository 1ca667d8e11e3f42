# Lexicographic sorting of rows, which makes equal rows adjacent.


cdef inline int compare_rows(const double* a, const double* b, index n_columns) noexcept nogil:
    """Return -1, 0 or 1. NaN equals NaN and sorts after every number."""
    cdef index j
    for j in range(n_columns):
        if a[j] < b[j] or (b[j] != b[j] and a[j] == a[j]):
            return -1
        if a[j] != b[j] and b[j] == b[j]:
            return 1
    return 0


def sort_ties(keys not None, order not None):
    cdef index n_rows = len(keys), n_columns = keys.shape[1], start = 0, stop, n_groups = 0
    cdef BufferView keys_view = get_buffer(keys, n_rows * n_columns)
    cdef BufferView order_view = get_buffer(order, n_rows, writable=True, integers=True)
    cdef Arena result = Arena.__new__(Arena)
    cdef int64_t* group_starts = result.alloc_int64s(n_rows)
    cdef const double* values = keys_view.doubles
    cdef int64_t* indices = order_view.integers
    for stop in range(n_rows):
        if not 0 <= indices[stop] < n_rows:
            raise ValueError(f"order[{stop}]={indices[stop]} is out of range for n_rows={n_rows}")
    with nogil:
        while start < n_rows:
            stop = start + 1
            while stop < n_rows and not compare_rows(
                values + indices[start] * n_columns, values + indices[stop] * n_columns, 1
            ):
                stop += 1
            if n_columns > 1:
                merge_sort(indices + start, stop - start, values, n_columns, group_starts)
            start = stop
        for start in range(n_rows):
            if start == 0 or compare_rows(
                values + indices[start - 1] * n_columns, values + indices[start] * n_columns,
                n_columns,
            ):
                group_starts[n_groups] = start
                n_groups += 1
    return result.get_view(group_starts, (n_groups,), INT64)


cdef void argsort_doubles(
    const double* keys, index n_keys, int64_t* order, int64_t* scratch
) noexcept nogil:
    """Write the indices that sort `keys` in ascending order to `order`. The sort is stable."""
    cdef index i
    for i in range(n_keys):
        order[i] = i
    merge_sort(order, n_keys, keys, 1, scratch)


cdef void merge_sort(
    int64_t* rows, index n_rows, const double* values, index n_columns, int64_t* scratch
) noexcept nogil:
    cdef index half = n_rows // 2, left = 0, right = half
    if n_rows < 2:
        return
    merge_sort(rows, half, values, n_columns, scratch)
    merge_sort(rows + half, n_rows - half, values, n_columns, scratch)
    memcpy(scratch, rows, half * sizeof(int64_t))
    while left < half:
        if right < n_rows and compare_rows(
            values + rows[right] * n_columns, values + scratch[left] * n_columns, n_columns
        ) < 0:
            rows[left + right - half] = rows[right]
            right += 1
        else:
            rows[left + right - half] = scratch[left]
            left += 1
