"""What every layer shares: input checks, threads, and the kernels behind a safe interface."""
