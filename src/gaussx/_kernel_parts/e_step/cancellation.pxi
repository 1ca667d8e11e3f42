# Detects moments whose sums were taken so far from their means that they lost digits.

cdef enum:
    # Sums about an anchor lose 2.5 digits if (mean - anchor)**2 / variance reaches this value.
    MAX_SQUARED_DRIFT = 256

cdef extern from *:
    # A component counts as small below this fraction of the average component weight.
    const double SMALL_WEIGHT_FRACTION "0.02"


def has_cancellation(Moments moments not None, Components anchors not None):
    anchors.require_shape(moments.n_components, moments.n_columns)
    return detect_cancellation(moments, anchors)


cdef bint detect_cancellation(Moments moments, Components anchors) noexcept nogil:
    cdef index k, j, stride = 1 if anchors.diagonal else moments.n_columns + 1
    cdef double weight_threshold = (
        SMALL_WEIGHT_FRACTION * sum_doubles(moments.weights_, moments.n_components)
    )
    cdef double min_variance
    for k in range(moments.n_components):
        for j in range(moments.n_columns):
            # Duplicate values, or one or two rows, have a variance near 0. Use the anchor's
            # variance for them, so that they do not trigger a second E-step.
            min_variance = 0
            if (
                moments.weights_[k] * moments.n_components < weight_threshold
                or anchors.floored_columns_[k] >= 0
            ):
                min_variance = anchors.get_factor(k)[j * stride] ** 2
            if exceeds_max_drift(moments, k, j, anchors.get_mean(k)[j], min_variance):
                return True
    return False


cdef inline bint exceeds_max_drift(
    Moments moments, index k, index j, double anchor, double min_variance
) noexcept nogil:
    cdef double drift = moments.get_mean(k)[j] - anchor
    return moments.weights_[k] > 0 and (
        drift * drift > MAX_SQUARED_DRIFT * max(moments.get_variance(k, j), min_variance)
    )
