"""The lowering of each family of operators."""
