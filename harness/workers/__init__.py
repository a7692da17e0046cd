"""Worker processes. `serve`, `state`, `probes` and `imports` run in a worker, the rest in its parent."""
