"""Compiled modules without vector code, each built once. A `.pxd` file declares each interface."""
