# The process's one thread pool.

from gaussx._native._memory cimport index

# `worker_index` is in [0, `max_workers`) and selects the calling thread's workspace.
ctypedef int (*ItemFunction)(void* context, index item, index worker_index) except -1 nogil

# Call `function` for each item in [0, `n_items`) on up to `max_workers` threads, of which the
# caller is worker 0. The first exception cancels the other items and is raised in the caller.
# Calls may be nested. The caller must not hold the GIL.
cdef int parallel_for(
    ItemFunction function, void* context, index n_items, index max_workers
) except -1 nogil

# Raise if the calling thread's job was cancelled. On the main thread, also run signal handlers.
# This takes tens of nanoseconds, so every loop that can run for long should call it.
cdef int check_interrupt() except -1 nogil


cdef class Task:
    # Work that `run_tasks` can execute on any thread.
    cdef int run(self) except -1 nogil
