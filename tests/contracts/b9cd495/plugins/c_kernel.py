"""A C kernel, through ctypes.

cc -O2 -shared -fPIC examples/negate.c -o examples/libnegate.so
opconform run --plugin examples/c_kernel.py
"""

import math
from ctypes import CDLL, c_size_t, c_void_p
from functools import partial
from pathlib import Path

from opconform.harness import Plugin

plugin = Plugin("my-c")
library = CDLL(Path(__file__).with_name("libnegate.so"))
library.negate.argtypes = [c_void_p, c_size_t, c_void_p, c_size_t, c_size_t, c_size_t]


def rows_of(tensor):
    return tensor.array.ctypes.data, tensor.strides[-2] if len(tensor.shape) > 1 else 0


@plugin.configure("neg", dtypes=["f32"], ranks=range(1, 7), border=3)
def negate(input, output):
    *outer, columns = input.shape
    return partial(library.negate, *rows_of(input), *rows_of(output), math.prod(outer), columns)
