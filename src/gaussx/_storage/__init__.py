"""One versioned JSON format for everything that gaussx fits. docs/file-format.md describes it."""

from gaussx._storage.files import load, save

__all__ = ["load", "save"]
