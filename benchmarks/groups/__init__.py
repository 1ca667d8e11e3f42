"""One module for each group of cases. Each has `generate_cases(options)`."""
