"""A thread pool for items that take microseconds, which is less than waking a thread takes.

An idle worker spins briefly before it sleeps. A job's owner processes items too, so it never
waits for a worker to start.
"""

from cpython.exc cimport PyErr_CheckSignals, PyErr_ExceptionMatches, PyErr_Fetch, PyErr_Restore
from cpython.object cimport PyObject
from cpython.pythread cimport (
    NOWAIT_LOCK,
    WAIT_LOCK,
    PyThread_acquire_lock,
    PyThread_release_lock,
    PyThread_start_new_thread,
    PyThread_type_lock,
)
from cpython.ref cimport Py_XDECREF
from libc.stdlib cimport calloc, free
from libc.string cimport memset

from gaussx._native._memory cimport ObjectArray, index

import atexit
import os
import threading

cdef extern from "Python.h" nogil:
    ctypedef struct Py_tss_t
    Py_tss_t* PyThread_tss_alloc()
    int PyThread_tss_create(Py_tss_t* key)
    void* PyThread_tss_get(Py_tss_t* key)
    int PyThread_tss_set(Py_tss_t* key, void* value)
    int PyThread_acquire_lock_timed(PyThread_type_lock lock, long long microseconds, int flags)
    PyThread_type_lock PyThread_allocate_lock()
    void PyThread_free_lock(PyThread_type_lock lock)
    unsigned long PyThread_get_thread_ident()

cdef extern from "platform.h" nogil:
    double get_monotonic_seconds()
    index load_relaxed(const index* source)
    void store_relaxed(index* target, index value)
    void pause_processor()
    void yield_processor()

cdef enum:
    MAX_WORKERS = 255
    # About 0.1 ms, which covers the Python code between two jobs of one fit.
    SPINS_BEFORE_SLEEP = 5000
    # After this many spins, the awaited thread may be waiting for the spinning thread's processor.
    SPINS_BEFORE_YIELD = 500
    # A few milliseconds. After a shorter wait for its workers, an owner's wake-up would show.
    OWNER_SPINS_BEFORE_SLEEP = 5000
    # Taking the GIL can block for 5 ms, so the main thread checks for signals only this often.
    SIGNAL_CHECK_MICROSECONDS = 50000

cdef enum WorkerState:
    BUSY
    SPINNING
    SLEEPING


cdef struct Job:
    # Jobs are on the heap, since the interpreter may end a daemon owner while workers use its job.
    ItemFunction function
    void* context
    index n_items, next_item
    index max_workers, n_joined_workers, n_active_workers
    index is_cancelled
    # The first exception's type, value and traceback.
    PyObject* error[3]
    # Exists only if the owner sleeps. The last active worker releases it.
    PyThread_type_lock completion_lock
    # The job whose item submitted this one, and the next job in the queue.
    Job* parent
    Job* next


cdef struct TaskList:
    # `Task` objects, after one Python function if `has_foreground`.
    void** items
    bint has_foreground


cdef struct Worker:
    WorkerState state
    PyThread_type_lock wake_lock


cdef struct ThreadPool:
    # Guards the queue, the workers' states and the counters of all queued jobs.
    PyThread_type_lock mutex
    # The first serializes `start_workers`. A new worker releases the second once it has started.
    PyThread_type_lock growth_lock, startup_lock
    Job* queue
    index n_submitted_jobs, n_workers, is_shut_down
    Worker workers[MAX_WORKERS]


cdef ThreadPool pool
cdef Py_tss_t* current_job_key = PyThread_tss_alloc()
cdef unsigned long main_thread_id = threading.main_thread().ident
cdef double next_signal_check = 0


class JobCancelled(BaseException):
    """Unwinds an item after another item of its job has raised. It never reaches the caller."""


cdef class Task:
    cdef int run(self) except -1 nogil:
        raise NotImplementedError()


def run_tasks(tasks, index max_workers, foreground=None):
    for task in tasks:
        if not isinstance(task, Task):
            raise TypeError(f"each item of tasks must be a Task, got {type(task).__name__}")
    # A job's owner always takes the first item.
    cdef ObjectArray items = ObjectArray([*tasks] if foreground is None else [foreground, *tasks])
    cdef TaskList task_list = TaskList(items.pointers, foreground is not None)
    with nogil:
        parallel_for(run_task, &task_list, items.size, max_workers)


def run_python_function(function, index n_items, index max_workers):
    with nogil:
        parallel_for(call_python_function, <void*> function, n_items, max_workers)


cdef int run_task(void* context, index item, index worker_index) except -1 nogil:
    cdef TaskList* tasks = <TaskList*> context
    if item > 0 or not tasks.has_foreground:
        return (<Task> tasks.items[item]).run()
    with gil:
        (<object> tasks.items[0])()
    return 0


cdef int call_python_function(void* function, index item, index worker_index) except -1 nogil:
    with gil:
        (<object> function)(item)
    return 0


cdef int parallel_for(
    ItemFunction function, void* context, index n_items, index max_workers
) except -1 nogil:
    cdef index item
    max_workers = min(max_workers, n_items, MAX_WORKERS + 1)
    if max_workers <= 1 or load_relaxed(&pool.is_shut_down):
        for item in range(n_items):
            check_interrupt()
            function(context, item, 0)
        return 0
    if load_relaxed(&pool.n_workers) < max_workers - 1:
        start_workers(max_workers - 1)
    cdef Job* job = <Job*> calloc(1, sizeof(Job))
    if not job:
        raise MemoryError()
    job.function, job.context, job.n_items = function, context, n_items
    job.max_workers, job.parent = max_workers, <Job*> PyThread_tss_get(current_job_key)
    lock_pool()
    enqueue_job(job)
    run_items(job)
    dequeue_job(job)
    unlock_pool()
    wait_for_job(job)
    if job.error[0]:
        return raise_job_error(job)
    free(job)
    return 0


cdef int check_interrupt() except -1 nogil:
    global next_signal_check
    cdef Job* job = <Job*> PyThread_tss_get(current_job_key)
    while job:
        if load_relaxed(&job.is_cancelled):
            return raise_job_cancelled()
        job = job.parent
    if PyThread_get_thread_ident() == main_thread_id:
        if get_monotonic_seconds() >= next_signal_check:
            next_signal_check = get_monotonic_seconds() + 1e-6 * SIGNAL_CHECK_MICROSECONDS
            return run_signal_handlers()
    return 0


cdef int raise_job_cancelled() except -1 with gil:
    raise JobCancelled()


cdef int run_signal_handlers() except -1 with gil:
    return PyErr_CheckSignals()


cdef void enqueue_job(Job* job) noexcept nogil:
    """Append `job` to the queue and wake the workers that it can use. The mutex must be held."""
    cdef Job** link = &pool.queue
    cdef Worker* worker
    cdef index i
    while link[0]:
        link = &link[0].next
    link[0] = job
    store_relaxed(&pool.n_submitted_jobs, pool.n_submitted_jobs + 1)
    for i in range(min(job.max_workers - 1, pool.n_workers)):
        worker = pool.workers + i
        if worker.state == SLEEPING:
            worker.state = SPINNING
            PyThread_release_lock(worker.wake_lock)


cdef void dequeue_job(Job* job) noexcept nogil:
    cdef Job** link = &pool.queue
    while link[0] and link[0] != job:
        link = &link[0].next
    if link[0]:
        link[0] = job.next


cdef void run_items(Job* job) noexcept nogil:
    """Join `job` and run items until none is left. The mutex is held before and after."""
    cdef index item, worker_index = job.n_joined_workers
    cdef void* previous_job = PyThread_tss_get(current_job_key)
    PyThread_tss_set(current_job_key, job)
    job.n_joined_workers += 1
    store_relaxed(&job.n_active_workers, job.n_active_workers + 1)
    while job.next_item < job.n_items and not (worker_index and pool.is_shut_down):
        item, job.next_item = job.next_item, job.next_item + 1
        unlock_pool()
        if (<UncheckedFunction> run_item)(job, item, worker_index) < 0:
            cancel_job(job)
        lock_pool()
    store_relaxed(&job.n_active_workers, job.n_active_workers - 1)
    if job.n_active_workers == 0 and job.completion_lock:
        PyThread_release_lock(job.completion_lock)
    PyThread_tss_set(current_job_key, previous_job)


# Calls through these types leave an exception pending, for `cancel_job` to fetch.
ctypedef int (*UncheckedFunction)(Job* job, index item, index worker_index) noexcept nogil
ctypedef int (*UncheckedCheck)() noexcept nogil


cdef int run_item(Job* job, index item, index worker_index) except -1 nogil:
    check_interrupt()
    return job.function(job.context, item, worker_index)


cdef void cancel_job(Job* job) noexcept nogil:
    """Cancel `job`, and store the pending exception if it is the first or comes from Ctrl-C."""
    cdef PyObject* error[3]
    cdef index i
    cdef bint is_interrupt
    with gil:
        is_interrupt = PyErr_ExceptionMatches(KeyboardInterrupt)
        PyErr_Fetch(&error[0], &error[1], &error[2])
    lock_pool()
    if is_interrupt or not job.is_cancelled:
        for i in range(3):
            job.error[i], error[i] = error[i], job.error[i]
        job.next_item = job.n_items
        store_relaxed(&job.is_cancelled, True)
    unlock_pool()
    with gil:
        for i in range(3):
            Py_XDECREF(error[i])


cdef int raise_job_error(Job* job) except -1 with gil:
    PyErr_Restore(job.error[0], job.error[1], job.error[2])
    free(job)
    return -1


cdef void wait_for_job(Job* job) noexcept nogil:
    """Wait until no worker is active in `job`: spin first, and then sleep between signal checks."""
    cdef index n_spins = 0
    while load_relaxed(&job.n_active_workers) and n_spins < OWNER_SPINS_BEFORE_SLEEP:
        n_spins = spin_once(n_spins)
    lock_pool()
    if job.n_active_workers:
        job.completion_lock = allocate_held_lock()
    while job.n_active_workers:
        unlock_pool()
        if job.completion_lock:
            PyThread_acquire_lock_timed(job.completion_lock, SIGNAL_CHECK_MICROSECONDS, 0)
        if (<UncheckedCheck> check_interrupt)() < 0:
            cancel_job(job)
        lock_pool()
    unlock_pool()
    if job.completion_lock:
        PyThread_free_lock(job.completion_lock)


cdef void start_workers(index n_workers) noexcept nogil:
    """Grow the pool to `n_workers`, or as far as the system allows."""
    PyThread_acquire_lock(pool.growth_lock, WAIT_LOCK)
    while pool.n_workers < n_workers and start_worker(pool.workers + pool.n_workers):
        # A worker that first took the GIL after the interpreter had exited would crash.
        PyThread_acquire_lock(pool.startup_lock, WAIT_LOCK)
        lock_pool()
        store_relaxed(&pool.n_workers, pool.n_workers + 1)
        unlock_pool()
    PyThread_release_lock(pool.growth_lock)


cdef bint start_worker(Worker* worker) noexcept with gil:
    if not worker.wake_lock:
        worker.wake_lock = allocate_held_lock()
    return worker.wake_lock != NULL and <long> PyThread_start_new_thread(run_worker, worker) != -1


cdef void run_worker(void* worker) noexcept with gil:
    """Keep one Python thread state for the worker's lifetime, for exceptions and Python items."""
    with nogil:
        PyThread_release_lock(pool.startup_lock)
        run_worker_loop(<Worker*> worker)


cdef void run_worker_loop(Worker* worker) noexcept nogil:
    cdef Job* job
    cdef index n_jobs, n_spins
    lock_pool()
    while True:
        job = find_job(worker - pool.workers)
        if job:
            worker.state = BUSY
            run_items(job)
            continue
        worker.state, n_jobs, n_spins = SPINNING, pool.n_submitted_jobs, 0
        unlock_pool()
        while load_relaxed(&pool.n_submitted_jobs) == n_jobs and n_spins < SPINS_BEFORE_SLEEP:
            pause_processor()
            n_spins += 1
        lock_pool()
        if pool.n_submitted_jobs == n_jobs:
            worker.state = SLEEPING
            unlock_pool()
            PyThread_acquire_lock(worker.wake_lock, WAIT_LOCK)
            lock_pool()


cdef Job* find_job(index worker_rank) noexcept nogil:
    """Return the first job with items left that the worker may join, or NULL.

    A job uses only the first `max_workers - 1` workers, so that nested jobs keep a thread limit.
    """
    cdef Job* job = NULL if pool.is_shut_down else pool.queue
    while job and not (job.next_item < job.n_items and worker_rank < job.max_workers - 1):
        job = job.next
    return job


cdef inline index spin_once(index n_spins) noexcept nogil:
    if n_spins < SPINS_BEFORE_YIELD:
        pause_processor()
    else:
        yield_processor()
    return n_spins + 1


cdef void lock_pool() noexcept nogil:
    cdef index n_spins = 0
    while not PyThread_acquire_lock(pool.mutex, NOWAIT_LOCK):
        n_spins = spin_once(n_spins)


cdef inline void unlock_pool() noexcept nogil:
    PyThread_release_lock(pool.mutex)


cdef PyThread_type_lock allocate_held_lock() noexcept nogil:
    cdef PyThread_type_lock lock = PyThread_allocate_lock()
    if lock:
        PyThread_acquire_lock(lock, WAIT_LOCK)
    return lock


cdef int initialize_pool() except -1:
    memset(&pool, 0, sizeof(ThreadPool))
    pool.mutex, pool.growth_lock = PyThread_allocate_lock(), PyThread_allocate_lock()
    pool.startup_lock = allocate_held_lock()
    if not (pool.mutex and pool.growth_lock and pool.startup_lock):
        raise MemoryError()
    return 0


def _reset_after_fork():
    """The child has only the thread that forked, and locks may have been copied while held."""
    global main_thread_id
    main_thread_id = PyThread_get_thread_ident()
    initialize_pool()


def _shut_down():
    """Keep workers out of new jobs, since no thread may take the GIL of an exiting interpreter."""
    with nogil:
        lock_pool()
        store_relaxed(&pool.is_shut_down, True)
        unlock_pool()


if not current_job_key or PyThread_tss_create(current_job_key):
    raise MemoryError()
initialize_pool()
atexit.register(_shut_down)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_after_fork)
