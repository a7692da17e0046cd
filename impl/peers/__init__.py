"""Other runtimes as devices."""
