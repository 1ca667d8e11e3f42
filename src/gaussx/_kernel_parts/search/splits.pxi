# Splitting a component in two from its parameters alone, without the data.

cdef extern from *:
    # √(2/π), rounded.
    const double HALF_NORMAL_MEAN "0.8"


cdef void write_copy(
    Components components, index k, double weight, double sd_ratio, Moments out, index target
) noexcept nogil:
    """Write component k to `out` at index `target`, with its scale multiplied by `sd_ratio`."""
    out.weights_[target] = weight
    copy_doubles(out.get_mean(target), components.get_mean(k), out.n_columns)
    copy_doubles(out.get_scatter(target), components.get_covariance(k), out.scatter_size)
    scale_doubles(out.get_scatter(target), weight * sd_ratio * sd_ratio, out.scatter_size)


cdef void write_split(
    Components components, index k, double weight, double* direction, Moments halves
) noexcept nogil:
    """Split component k at the hyperplane through its mean that is normal to `direction`.

    `direction` is overwritten, and must have capacity for 2 * n_columns values.
    """
    cdef index j, n_columns = components.n_columns
    cdef double* offset = direction + n_columns
    cdef const double* covariance = components.get_covariance(k)
    for j in range(n_columns):
        direction[j] /= sqrt(components.get_variance(k, j))
    for j in range(n_columns):
        offset[j] = (
            covariance[j] * direction[j] if components.diagonal else
            dot(covariance + j * n_columns, direction, n_columns)
        )
    scale_doubles(offset, HALF_NORMAL_MEAN / sqrt(dot(offset, direction, n_columns)), n_columns)
    for j in range(2):
        write_copy(components, k, 0.5 * weight, 1, halves, j)
        add_scaled(halves.get_mean(j), 1 - 2 * j, offset, n_columns)
        halves.add_outer(j, -0.5 * weight, offset)


def split_gaussian(Components components not None, index k, double weight, direction):
    cdef index n_columns = components.n_columns
    if not 0 <= k < components.n_components:
        raise ValueError(f"k must be in [0, {components.n_components}), got {k}")
    if not components.covariances_:
        raise ValueError("components must have covariances, got only Cholesky factors")
    cdef Moments halves = create_zero_moments(2, n_columns, components.diagonal, False)
    cdef double* scratch = halves.alloc_doubles(2 * n_columns)
    copy_doubles(scratch, halves.copy_array(direction, n_columns), n_columns)
    write_split(components, k, weight, scratch, halves)
    return halves
