"""Arena allocation and views of Python buffers. Reference counting frees both.

No such object is in a reference cycle, so all are `no_gc`: GC tracking slows small calls. Also for
speed, objects that every call needs are created by C functions, not by constructors.
"""

cimport cython
from cpython.buffer cimport (
    PyBUF_C_CONTIGUOUS,
    PyBUF_FORMAT,
    PyBUF_WRITABLE,
    PyBuffer_Release,
    PyObject_GetBuffer,
)
from cpython.bytes cimport PyBytes_AsString, PyBytes_FromStringAndSize
from libc.stdint cimport int64_t, uintptr_t
from libc.stdlib cimport realloc
from libc.string cimport memcpy, memset

import numpy

# C variables, so that no call looks them up by name.
cdef object ascontiguousarray = numpy.ascontiguousarray, ndarray = numpy.ndarray
cdef object FLOAT64 = numpy.dtype(numpy.float64)

cdef enum:
    # The largest size on the allocators' fast path, and enough for all arrays of a small E-step.
    PERSISTENT_CHUNK_BYTES = 896
    SCRATCH_CHUNK_BYTES = 1 << 15


@cython.no_gc
cdef class Arena:
    """Allocates aligned arrays, which are freed together with the arena."""

    cdef void* alloc_array(self, index n_items, index item_size) except NULL:
        cdef index n_bytes = get_padded_bytes(n_items, item_size)
        cdef index chunk_size = SCRATCH_CHUNK_BYTES if self.is_scratch else PERSISTENT_CHUNK_BYTES
        chunk_size = max(n_bytes, chunk_size * ARENA_USES_CHUNKS)
        if n_bytes > self.n_free_bytes:
            if chunk_size - n_bytes <= self.n_free_bytes:
                return self.add_chunk(chunk_size)
            self.next_free, self.n_free_bytes = self.add_chunk(chunk_size), chunk_size
        self.next_free += n_bytes
        self.n_free_bytes -= n_bytes
        return self.next_free - n_bytes

    cdef int preallocate(self, index n_bytes) except -1:
        """Allocate one chunk of exactly `n_bytes` for the next arrays: small chunks are fastest."""
        if ARENA_USES_CHUNKS and n_bytes < SCRATCH_CHUNK_BYTES:
            self.next_free, self.n_free_bytes = self.add_chunk(n_bytes), n_bytes
        return 0

    cdef char* add_chunk(self, index n_bytes) except NULL:
        chunk = PyBytes_FromStringAndSize(NULL, n_bytes + ALIGNMENT - 8)
        if self.first_chunk is None:
            self.first_chunk = chunk
        elif self.extra_chunks is None:
            self.extra_chunks = [chunk]
        else:
            self.extra_chunks.append(chunk)
        cdef char* start = PyBytes_AsString(chunk)
        return start + -<uintptr_t> start % ALIGNMENT

    cdef double* alloc_doubles(self, index n_items) except NULL:
        return <double*> self.alloc_array(n_items, sizeof(double))

    cdef index* alloc_indices(self, index n_items) except NULL:
        return <index*> self.alloc_array(n_items, sizeof(index))

    cdef int64_t* alloc_int64s(self, index n_items) except NULL:
        return <int64_t*> self.alloc_array(n_items, sizeof(int64_t))

    cdef double* alloc_zeros(self, index n_items) except NULL:
        return <double*> memset(self.alloc_doubles(n_items), 0, n_items * sizeof(double))

    cdef double* copy_array(self, values, index n_items) except NULL:
        cdef Py_buffer source
        # Unlike `get_buffer`, this accepts unaligned arrays, such as those received over a network.
        PyObject_GetBuffer(ascontiguousarray(values, FLOAT64), &source, PyBUF_C_CONTIGUOUS)
        try:
            if source.len != n_items * <index> sizeof(double):
                raise ValueError(f"array has {source.len // 8} values, expected {n_items}")
            return <double*> memcpy(self.alloc_doubles(n_items), source.buf, source.len)
        finally:
            PyBuffer_Release(&source)

    cdef get_view(self, const void* values, tuple shape, dtype=FLOAT64):
        """Return an ndarray view of `values` in this arena. It is read-only: its base is bytes."""
        cdef index chunk_index = 0
        chunk = self.first_chunk
        while not 0 <= <char*> values - PyBytes_AsString(chunk) < len(<bytes> chunk):
            chunk, chunk_index = self.extra_chunks[chunk_index], chunk_index + 1
        return ndarray(shape, dtype, chunk, <char*> values - PyBytes_AsString(chunk))


@cython.final
@cython.no_gc
cdef class ObjectArray(Arena):
    """A list of kernel objects that can be read, and reordered, without the GIL."""

    def __cinit__(self, list items not None):
        cdef index i
        self.items, self.size = items[:], len(items)
        self.preallocate(get_padded_bytes(self.size, sizeof(void*)))
        self.pointers = <void**> self.alloc_array(self.size, sizeof(void*))
        for i in range(self.size):
            self.pointers[i] = <void*> self.items[i]


cdef void append_value(DoubleVector* vector, double value) noexcept nogil:
    cdef double* resized
    if vector.size == vector.capacity:
        resized = <double*> realloc(vector.values, (2 * vector.size + 48) * sizeof(double))
        if not resized:
            vector.allocation_failed = True
            return
        vector.values, vector.capacity = resized, 2 * vector.size + 48
    vector.values[vector.size], vector.size = value, vector.size + 1


@cython.final
@cython.no_gc
cdef class BufferView:
    """The buffer of a Python array, held while a kernel uses it."""

    def __dealloc__(self):
        PyBuffer_Release(&self.buffer)


cdef BufferView NULL_BUFFER = BufferView()


cdef BufferView get_buffer(array, index size, bint writable=False, bint integers=False):
    """Return a view of a contiguous float64 or int64 `array`, with null pointers if it is None."""
    if array is None:
        return NULL_BUFFER
    cdef BufferView view = BufferView.__new__(BufferView)
    cdef int flags = PyBUF_C_CONTIGUOUS | PyBUF_FORMAT | (PyBUF_WRITABLE if writable else 0)
    PyObject_GetBuffer(array, &view.buffer, flags)
    cdef char code = get_format_code(&view.buffer)
    if view.buffer.itemsize != 8 or not (code in b"lq" if integers else code == b"d"):
        raise TypeError(
            f"array has buffer format {view.buffer.format.decode()!r}, "
            f"expected aligned {'int64' if integers else 'float64'}"
        )
    view.size = view.buffer.len // 8
    if size != ANY_SIZE and view.size != size:
        raise ValueError(f"array has {view.size} values, expected {size}")
    view.doubles = <double*> view.buffer.buf
    view.integers = <int64_t*> view.buffer.buf
    return view


cdef void mirror_lower_triangle(double* matrix, index n_columns) noexcept nogil:
    cdef index i, j, start
    # Eight rows at a time, so that each cache line of a column is written in full.
    for start in range(0, n_columns, 8):
        for j in range(min(start + 8, n_columns)):
            for i in range(max(start, j + 1), min(start + 8, n_columns)):
                matrix[j * n_columns + i] = matrix[i * n_columns + j]
