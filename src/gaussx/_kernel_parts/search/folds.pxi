# The inputs of cross-validation: the folds, and the box that bounds a row's cost.

cdef enum:
    # A tied group counts as at most this many copies per fold.
    MAX_COPIES_PER_FOLD = 1000
    # The box extends the data's range by this many standard deviations in all.
    BOX_PADDING = 6


def assign_folds(Rows rows not None, repeats, index n_folds):
    if n_folds < 1:
        raise ValueError(f"n_folds must be at least 1, got {n_folds}")
    cdef BufferView counts = get_buffer(repeats, rows.n_rows)
    cdef index fold, row, n_copies, n_taken, phase, n_entries = 0
    cdef index max_entries = rows.n_rows * (n_folds if counts.doubles else 1)
    cdef Arena result = Arena.__new__(Arena)
    cdef int64_t* indices = result.alloc_int64s(max_entries)
    cdef double* weights = result.alloc_doubles(max_entries)
    offsets = [0]
    for fold in range(n_folds):
        # The fold receives a copy each time that `phase` reaches `n_folds`.
        phase = n_folds - 1 - fold
        for row in range(rows.n_rows):
            n_copies = 1
            if counts.doubles and counts.doubles[row] >= <index> MIN_TIE_COUNT:
                n_copies = <index> min(counts.doubles[row], <double> MAX_COPIES_PER_FOLD * n_folds)
            phase += n_copies
            if phase >= n_folds:
                n_taken = phase // n_folds if n_copies > 1 else 1
                phase -= n_taken * n_folds
                indices[n_entries] = row
                weights[n_entries] = rows.get_weight(row) / n_copies * n_taken
                n_entries += 1
        offsets.append(n_entries)
    fold_weights = result.get_view(weights, (n_entries,)) if counts.doubles else None
    return result.get_view(indices, (n_entries,), INT64), fold_weights, offsets


def compute_log_widths(Rows rows not None, variances, ridge):
    cdef index j, n_columns = rows.n_columns
    cdef Arena result = Arena.__new__(Arena)
    cdef double* widths = result.copy_array(variances, n_columns)
    cdef const double* ridges = result.copy_array(ridge, n_columns)
    cdef const double* extent = find_extent(rows, result)
    for j in range(n_columns):
        widths[j] = log(
            max(extent[n_columns + j] - extent[j], 0.0) + BOX_PADDING * sqrt(widths[j] + ridges[j])
        )
    return result.get_view(widths, (n_columns,))
