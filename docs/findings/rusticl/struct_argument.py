import numpy as np

from opconform.harness import Enqueue, Plugin

nested, indexed = Plugin("nested"), Plugin("indexed")


@nested.opencl("neg", "struct_argument.cl", dtypes=["s32"], dense=True)
def with_an_array_of_arrays(input, output):
    return Enqueue("nested", [input, output, np.zeros(4, "i4")], input.size)


@indexed.opencl("neg", "struct_argument.cl", dtypes=["s32"], dense=True)
def with_a_variable_index(input, output):
    return Enqueue("indexed", [input, output, np.zeros(4, "i4")], input.size)
