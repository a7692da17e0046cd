from opconform.harness import Enqueue, Plugin

plugin = Plugin("half")


@plugin.opencl("cast", "half_load.cl", dtypes=["f16", "f32"], ranks=[1])
def cast(input, output):
    return Enqueue("widen", [input, input.offset, output, input.size], -(-input.size // 8), 1)
