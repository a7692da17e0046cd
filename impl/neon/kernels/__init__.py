"""A tile kernel for each primitive."""
