"""Internal helpers of the distribution classes."""
