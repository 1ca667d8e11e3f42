# Memory management, and loops over arrays. Inline functions are compiled into each module that
# uses them, and so with that module's instruction set.

cimport cython
from libc.math cimport INFINITY
from libc.stdint cimport int64_t
from libc.string cimport memcpy

ctypedef Py_ssize_t index

cdef extern from "platform.h":
    enum:
        ALIGNMENT
        ARENA_USES_CHUNKS

cdef enum:
    # The `size` with which `get_buffer` accepts any array.
    ANY_SIZE = -1
    # Under contention, releasing the GIL costs more than this many multiplications.
    MIN_NOGIL_FLOPS = 4096


@cython.no_gc
cdef class Arena:
    # Many arenas need only one chunk, so the list is created on demand.
    cdef object first_chunk
    cdef list extra_chunks
    cdef char* next_free
    cdef index n_free_bytes
    cdef bint is_scratch

    cdef void* alloc_array(self, index n_items, index item_size) except NULL
    cdef int preallocate(self, index n_bytes) except -1
    cdef char* add_chunk(self, index n_bytes) except NULL
    cdef double* alloc_doubles(self, index n_items) except NULL
    cdef index* alloc_indices(self, index n_items) except NULL
    cdef int64_t* alloc_int64s(self, index n_items) except NULL
    cdef double* alloc_zeros(self, index n_items) except NULL
    cdef double* copy_array(self, values, index n_items) except NULL
    cdef get_view(self, const void* values, tuple shape, dtype=*)


@cython.final
@cython.no_gc
cdef class ObjectArray(Arena):
    cdef list items
    cdef void** pointers
    cdef index size


@cython.final
@cython.no_gc
cdef class BufferView:
    cdef Py_buffer buffer
    cdef double* doubles
    cdef int64_t* integers
    cdef index size


cdef struct DoubleVector:
    # A growable array that does not need the GIL. The owner must free `values`.
    double* values
    index size
    index capacity
    bint allocation_failed


cdef void append_value(DoubleVector* vector, double value) noexcept nogil
cdef BufferView get_buffer(array, index size, bint writable=*, bint integers=*)
cdef void mirror_lower_triangle(double* matrix, index n_columns) noexcept nogil


cdef inline index round_up(index value, index multiple) noexcept nogil:
    return (value + multiple - 1) // multiple * multiple


cdef inline index get_padded_bytes(index n_items, index item_size=sizeof(double)) noexcept nogil:
    return round_up(max(n_items * item_size, 1), ALIGNMENT)


cdef inline Arena create_scratch_arena():
    cdef Arena arena = Arena.__new__(Arena)
    arena.is_scratch = True
    return arena


cdef inline char get_format_code(const Py_buffer* buffer) noexcept nogil:
    """Return the items' `struct` format code, skipping any native byte order prefix from NumPy."""
    cdef int one = 1
    cdef char native = c"<" if (<char*> &one)[0] else c">"
    return buffer.format[buffer.format[0] == native]


cdef inline double* copy_doubles(
    double* target, const double* source, index n_items
) noexcept nogil:
    return <double*> memcpy(target, source, n_items * sizeof(double))


cdef inline void fill(double* target, double value, index n_items) noexcept nogil:
    cdef index i
    for i in range(n_items):
        target[i] = value


cdef inline void scale_doubles(double* target, double factor, index n_items) noexcept nogil:
    cdef index i
    for i in range(n_items):
        target[i] *= factor


cdef inline void add_scaled(
    double* target, double factor, const double* source, index n_items
) noexcept nogil:
    cdef index i
    for i in range(n_items):
        target[i] += factor * source[i]


cdef inline double sum_doubles(const double* values, index n_items) noexcept nogil:
    cdef double total = 0
    cdef index i
    for i in range(n_items):
        total += values[i]
    return total


cdef inline double find_maximum(const double* values, index n_items) noexcept nogil:
    cdef double maximum = -INFINITY
    cdef index i
    for i in range(n_items):
        maximum = max(maximum, values[i])
    return maximum
