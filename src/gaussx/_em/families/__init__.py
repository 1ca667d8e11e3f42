"""What to fit: one frozen model for each kind of component, and the covariance structures."""
