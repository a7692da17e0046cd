#!/usr/bin/env bash
# How often `compare` raises a false alarm on this machine, and whether planted slowdowns are caught.
set -u
cd "$(mktemp -d)" || exit
cat >kernel.py <<'PY'
import os

import numpy as np

from opconform.harness import Plugin


def doing(name, tenths):
    """The same work so many times, which plants an exact slowdown."""
    plugin = Plugin(name)

    @plugin.kernel("neg")
    def neg(input, output):
        for _ in range(tenths):
            np.negative(input.array, out=output.array)

    return plugin


mine, slower = doing("mine", int(os.environ.get("TENTHS", 10))), doing("slower", 11)
PY
bench() { opconform bench --plugin kernel.py -k 'neg/layer/*' "$@" 2>&1; }
for run in $(seq 0 10); do bench -d mine -d cpu --out "same-$run" >/dev/null; done
for run in $(seq 10); do opconform compare "same-$((run - 1))" "same-$run" | tail -n 1; done
echo "30% slower:"
TENTHS=13 bench -d mine -d cpu --out planted >/dev/null
opconform compare same-10 planted | grep -E 'mine|PASSED|FAILED'
echo "10% slower, in pairs:"
for _ in $(seq 10); do COLUMNS=120 bench | grep neg/layer | tail -n 1; done
