from opconform.harness import Enqueue, Plugin

plugin = Plugin("convert")


@plugin.opencl("cast", "convert_nan.cl", dtypes={"input": "f32", "output": "s32"}, dense=True)
def cast(input, output):
    return Enqueue("to_int", [input, output, input.size], input.size + -input.size % 64, 64)
