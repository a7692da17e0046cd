from opconform.harness import Enqueue, Plugin, Unsupported

plugin = Plugin("half")


@plugin.opencl("reduce_min", "half_load.cl", dtypes=["f16"], dense=True)
def least(input, output, axes):
    if list(axes) != [len(input.shape) - 1]:
        raise Unsupported("only the last axis")
    return Enqueue("least", [input, output, input.shape[-1]], output.size, 1)
