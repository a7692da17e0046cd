import subprocess
import sys

from opconform.impl.lowering import lower
from opconform.impl.lowering.ir.loop import flatten
from opconform.impl.neon import compiler
from opconform.impl.neon.device import ABILITIES, variant_for
from opconform.reference import Tensor, describe

# It leaves one free page before a stretch of addresses that is longer than any instruction reaches.
IN_SCATTERED_MEMORY = """
import mmap
import numpy as np
from opconform.impl import open_device
from opconform.reference import Tensor, describe

def reserve(size):
    return np.frombuffer(mmap.mmap(-1, size, mmap.MAP_PRIVATE, mmap.PROT_READ), "u1")

device, x = open_device("cpu"), np.linspace(-2, 2, 64, dtype="f4")
device.configure(describe("neg", input=Tensor("f32", x.shape)))
first, stretch = reserve(mmap.PAGESIZE), reserve(5 << 30)
pages = [reserve(mmap.PAGESIZE)]
is_top_down = first.ctypes.data > stretch.ctypes.data
while is_top_down and pages[-1].ctypes.data > stretch.ctypes.data:
    pages.append(reserve(mmap.PAGESIZE))
del first
kernel = device.configure(describe("tanh", input=Tensor("f32", x.shape)))
assert np.allclose(kernel(input=x)["output"], np.tanh(x))
"""


def test_a_kernel_reaches_its_constants_however_scattered_free_memory_is():
    subprocess.run([sys.executable, "-c", IN_SCATTERED_MEMORY], check=True)


def test_a_cache_that_is_spoilt_or_cannot_be_written_is_done_without(tmp_path, monkeypatch):
    monkeypatch.setattr(compiler, "cache_folder", lambda *parts: tmp_path)
    (step,) = lower(describe("neg", input=Tensor("f32", (64,))), ABILITIES).steps
    variant = variant_for(flatten(step))
    code = compiler.object_file(variant)
    (file,) = tmp_path.iterdir()
    file.write_bytes(file.read_bytes()[:-9])
    assert compiler.object_file(variant) == code
    file.unlink()
    tmp_path.rmdir()
    assert compiler.object_file(variant) == code
