"""Benchmark gaussx against peer libraries. `python -m benchmarks --help` lists the options."""
