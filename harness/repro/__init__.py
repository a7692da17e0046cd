"""Shrinks a failure, and writes the files that reproduce it."""
