"""Per-estimator locks, held outside the estimators since a lock cannot be copied or pickled."""

import os
import threading
from weakref import WeakKeyDictionary

_locks: "WeakKeyDictionary[object, threading.RLock]" = WeakKeyDictionary()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_locks.clear)


def get_lock(estimator: object) -> "threading.RLock":
    """Return the lock that serializes `partial_fit` and the use of assigned parameters."""
    return _locks.setdefault(estimator, threading.RLock())
