"""Expectation-maximization: one loop, its starts and data sources, and a file per family."""
