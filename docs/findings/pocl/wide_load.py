from opconform.harness import Enqueue, Plugin

plugin = Plugin("wide")


@plugin.opencl("neg", "wide_load.cl", dtypes=["f32"], dense=True)
def neg(input, output):
    return Enqueue("negate", [input, output, input.size], -(-input.size // 16), 1)
