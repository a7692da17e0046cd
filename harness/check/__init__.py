"""Judges one case on one device. This runs in a worker process."""
