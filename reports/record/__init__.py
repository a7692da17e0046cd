"""What is stored: run records and baselines."""
