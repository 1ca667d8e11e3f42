# Conversion of strided arrays of any real dtype to float64.

ctypedef fused number:
    double
    float
    int8_t
    int16_t
    int32_t
    int64_t
    uint8_t
    uint16_t
    uint32_t
    uint64_t

# Copies an n_outer x n_inner block; source strides are in bytes, the target's in doubles.
ctypedef void (*ConvertFunction)(
    double* target, index target_stride, const void* source,
    index n_outer, index outer_stride, index n_inner, index inner_stride,
) noexcept nogil
ctypedef void (*TransposeFunction)(
    double* target, index target_stride, const void* source,
    index n_outer, index n_inner, index inner_stride,
) noexcept nogil


cdef inline void convert_strided(
    double* target, const number* source, index n_items, index stride
) noexcept nogil:
    cdef index i
    for i in range(n_items):
        target[i] = (<const number*> (<const char*> source + i * stride))[0]


cdef inline vec load_as_double(const number* source, index stride) noexcept nogil:
    cdef double lanes[LANES]
    convert_strided(lanes, source, LANES, stride)
    return load(lanes)


cdef inline void convert_strip(double* target, const number* source, index stride) noexcept nogil:
    # Copying through a vector avoids the compiler's aliasing check of `source` and `target`.
    cdef const char* values = <const char*> source
    cdef int v
    for v from 0 <= v < STRIP_ROWS by LANES:
        store(target + v, load_as_double(<const number*> (values + v * stride), stride))


cdef void convert_block(
    double* target, index target_stride, const number* source,
    index n_outer, index outer_stride, index n_inner, index inner_stride,
) noexcept nogil:
    cdef const char* cursor = <const char*> source
    cdef index i, j
    # A short inner axis becomes the outer loop. The other branches make a size or a stride
    # constant, so that the compiler vectorizes them.
    if n_inner < BLOCK:
        for j in range(n_inner):
            for i in range(n_outer):
                target[i * target_stride + j] = (<const number*> (cursor + i * outer_stride))[0]
            cursor += inner_stride
    elif n_inner == STRIP_ROWS and inner_stride == sizeof(number):
        for i in range(n_outer):
            convert_strip(target + i * target_stride, <const number*> cursor, sizeof(number))
            cursor += outer_stride
    elif n_inner == STRIP_ROWS and inner_stride == 2 * sizeof(number):
        # With a constant stride, the compiler deinterleaves two columns with shuffles.
        for i in range(n_outer):
            convert_strip(target + i * target_stride, <const number*> cursor, 2 * sizeof(number))
            cursor += outer_stride
    elif n_inner == STRIP_ROWS:
        for i in range(n_outer):
            convert_strip(target + i * target_stride, <const number*> cursor, inner_stride)
            cursor += outer_stride
    elif inner_stride == sizeof(number):
        for i in range(n_outer):
            convert_strided(
                target + i * target_stride, <const number*> cursor, n_inner, sizeof(number)
            )
            cursor += outer_stride
    else:
        for i in range(n_outer):
            convert_strided(
                target + i * target_stride, <const number*> cursor, n_inner, inner_stride
            )
            cursor += outer_stride


cdef void transpose_block(
    double* target, index target_stride, const cython.floating* source,
    index n_outer, index n_inner, index inner_stride,
) noexcept nogil:
    """Like `convert_block`, for a contiguous outer axis and sizes that are multiples of BLOCK."""
    cdef double block[BLOCK * BLOCK]
    cdef const char* values
    cdef index inner, outer
    cdef int i, j
    for inner from 0 <= inner < n_inner by BLOCK:
        values = <const char*> source + inner * inner_stride
        for outer from 0 <= outer < n_outer by BLOCK:
            for i in range(BLOCK):
                for j in range(BLOCK):
                    block[i * BLOCK + j] = (
                        <const cython.floating*> (values + i * inner_stride)
                    )[outer + j]
            store_transposed(target + outer * target_stride + inner, target_stride, block)


cdef struct Converter:
    index item_size
    ConvertFunction convert_block
    # Null for integers.
    TransposeFunction transpose_block


cdef Converter FLOAT64_CONVERTER
FLOAT64_CONVERTER.item_size = sizeof(double)
FLOAT64_CONVERTER.convert_block = <ConvertFunction> convert_block[double]
FLOAT64_CONVERTER.transpose_block = <TransposeFunction> transpose_block[double]


cdef Converter get_converter(char code, index item_size) except *:
    cdef Converter converter = Converter(item_size, NULL, NULL)
    if code == b"d":
        return FLOAT64_CONVERTER
    if code == b"f":
        converter.convert_block = <ConvertFunction> convert_block[float]
        converter.transpose_block = <TransposeFunction> transpose_block[float]
    elif code in b"bhilq":
        converter.convert_block = (
            <ConvertFunction> convert_block[int8_t] if item_size == 1 else
            <ConvertFunction> convert_block[int16_t] if item_size == 2 else
            <ConvertFunction> convert_block[int32_t] if item_size == 4 else
            <ConvertFunction> convert_block[int64_t]
        )
    elif code in b"?BHILQ":
        converter.convert_block = (
            <ConvertFunction> convert_block[uint8_t] if item_size == 1 else
            <ConvertFunction> convert_block[uint16_t] if item_size == 2 else
            <ConvertFunction> convert_block[uint32_t] if item_size == 4 else
            <ConvertFunction> convert_block[uint64_t]
        )
    else:
        raise TypeError(
            f"values has buffer format code {chr(code)!r}, "
            "expected aligned float64, float32 or integer values in native byte order"
        )
    return converter


cdef inline void copy_block(
    const Converter* converter, double* target, index target_stride, const void* source,
    index n_outer, index outer_stride, index n_inner, index inner_stride,
) noexcept nogil:
    """Like `convert_block`, but with a vectorized transpose where the strides allow it."""
    cdef const char* values = <const char*> source
    cdef index outer = n_outer & -BLOCK, inner = n_inner & -BLOCK
    if outer and inner and converter.transpose_block and outer_stride == converter.item_size:
        converter.transpose_block(target, target_stride, values, outer, inner, inner_stride)
        if inner < n_inner:
            converter.convert_block(
                target + inner, target_stride, values + inner * inner_stride,
                outer, outer_stride, n_inner - inner, inner_stride,
            )
        target, values = target + outer * target_stride, values + outer * outer_stride
        n_outer -= outer
    if n_outer:
        converter.convert_block(
            target, target_stride, values, n_outer, outer_stride, n_inner, inner_stride
        )


cdef inline void copy_transposed(
    double* target, index target_stride, const double* source, index source_stride,
    index n_rows, index n_columns,
) noexcept nogil:
    """Write `source` transposed to an `n_rows` x `n_columns` block. Strides are in doubles."""
    if n_columns == target_stride == 1:
        copy_doubles(target, source, n_rows)
        return
    copy_block(
        &FLOAT64_CONVERTER, target, target_stride, source,
        n_rows, sizeof(double), n_columns, source_stride * sizeof(double),
    )
