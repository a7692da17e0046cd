from opconform.harness import Enqueue, Plugin

plugin = Plugin("sine")


@plugin.opencl("sin", "small_sine.cl", dtypes=["f32"], dense=True)
def sin(input, output):
    return Enqueue("sine", [input, output, input.size], input.size // 4 + 1, 1)
