"""One run, from its options to its folder. This runs in the main process."""
