"""What is derived from a record: the verdict, tallies, speeds and comparisons."""
