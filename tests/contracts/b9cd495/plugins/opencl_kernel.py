"""An OpenCL kernel, on every OpenCL device: opconform run --plugin examples/opencl_kernel.py"""

from opconform.harness import Enqueue, Plugin

plugin = Plugin("my-opencl")
GROUP = 64


@plugin.opencl("multiply_scale_factor", "scale.cl", dtypes={"scale_factor": "f32"}, ranks=[2])
def scale(input, scale_factor, output, multiplier):
    rows, columns = input.shape
    arguments = [input, input.offset, input.strides[0], scale_factor, scale_factor.offset]
    arguments += [output, output.offset, output.strides[0], columns, multiplier]
    return Enqueue("scale", arguments, (columns + -columns % GROUP, rows), (GROUP, 1))
