# The moments of one column in bins, on which EM can run most of its iterations.


def compute_bin_moments(Rows rows not None, edges not None):
    cdef BufferView edge_buffer = get_buffer(edges, ANY_SIZE)
    if rows.n_columns != 1:
        raise ValueError(f"rows.n_columns must be 1, got {rows.n_columns}")
    cdef Tile tile = Tile.create(rows, 0, rows.n_rows)
    cdef Moments bins = create_zero_moments(edge_buffer.size + 1, 1, False, False)
    cdef index row, bin_index, stride, n_padded_edges = 1
    while n_padded_edges <= edge_buffer.size:
        n_padded_edges *= 2
    cdef double* padded_edges = tile.alloc_doubles(n_padded_edges)
    cdef double* anchors = tile.alloc_zeros(edge_buffer.size + 1)
    cdef double* weights = tile.alloc_doubles(tile.capacity)
    cdef index* bin_indices = tile.alloc_indices(tile.capacity)
    cdef const double* values
    cdef double deviation
    fill(padded_edges, INFINITY, n_padded_edges)
    copy_doubles(padded_edges, edge_buffer.doubles, edge_buffer.size)
    with nogil:
        while tile.load_next_tile():
            values = tile.get_strips()
            rows.copy_weights(weights, tile.first, tile.n_rows)
            # Interleave the rows' binary searches, to hide the latency of the loads.
            memset(bin_indices, 0, tile.n_rows * sizeof(index))
            stride = n_padded_edges // 2
            while stride:
                for row in range(tile.n_rows):
                    bin_indices[row] += stride * (
                        values[row] > padded_edges[bin_indices[row] + stride - 1]
                    )
                stride //= 2
            for row in range(tile.n_rows):
                bin_index = bin_indices[row]
                if bins.weights_[bin_index] == 0:
                    anchors[bin_index] = values[row]
                deviation = values[row] - anchors[bin_index] if weights[row] else 0
                bins.weights_[bin_index] += weights[row]
                bins.means_[bin_index] += weights[row] * deviation
                bins.scatters_[bin_index] += weights[row] * deviation * deviation
        for bin_index in range(bins.n_components):
            deviation = bins.means_[bin_index] / max(bins.weights_[bin_index], DBL_MIN)
            bins.scatters_[bin_index] -= deviation * bins.means_[bin_index]
            bins.means_[bin_index] = anchors[bin_index] + deviation
    return bins
