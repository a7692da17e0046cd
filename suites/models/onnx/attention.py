"""The .onnx nodes of attention, and of the rotation that gives its queries and keys their positions."""

from onnx import TensorProto

from ..build import bind, later
from ..graph import Binding, Node, Translate
from ..value import Value, need


def _by_heads(value: Value, heads: int) -> Value:
    """`[B, T, heads * D]` becomes `[B, heads, T, D]`."""
    if len(value.shape) != 3:
        return value
    need(heads > 0, "it has tensors of rank 3, but no number of heads")
    batch, tokens, width = value.shape
    return value.shaped(batch, tokens, heads, width // heads).transposed(0, 2, 1, 3)


def _rotary_embedding(node: Node) -> list[Binding]:
    """With positions, it first gathers their rows of both tables."""
    source, output = (_by_heads(value, node.attr("num_heads")) for value in (node[0], node.output))
    angles, steps = [node[1], node[2]], []
    if positions := node.optional(3):
        for number, table in enumerate((node[1], node[2])):
            shape = (*positions.shape, table.shape[-1])
            angles[number] = Value(table.dtype, shape, name=f"{output.name}#rows{number}")
            steps.append(later(bind("gather", [table, positions], angles[number], axis=0)))
    rotated = node.attr("rotary_embedding_dim") or source.shape[-1]
    need(2 * angles[0].shape[-1] == rotated, "its tables are not half as wide as what it rotates")
    return [*steps, bind("rope", [source, *angles], output, interleaved=bool(node.attr("interleaved")))]


def _appended(past: Value, new: Value, present: Value) -> Binding:
    batch, heads, tokens, width = new.shape
    shape = (batch, heads, past.shape[2] + tokens, width)
    return bind("concat", [past, new], Value(new.dtype, shape, name=present.name), axis=2)


def _attention(node: Node) -> list[Binding]:
    """With a cache, it first appends the new keys and values to that."""
    need(node.attr("softmax_precision") in (0, TensorProto.FLOAT), "its softmax is not in f32")
    node.ignore("qk_matmul_output_mode")  # of output 3, which no operator has
    query, output = (_by_heads(value, node.attr("q_num_heads")) for value in (node[0], node.output))
    key, value = (_by_heads(node[position], node.attr("kv_num_heads")) for position in (1, 2))
    causal, steps = "first" if node.attr("is_causal") else "none", []
    if node.optional(4):
        need(len(node.outputs) >= 3 and node.outputs[1].name, "it takes a cache, but gives none")
        node.ignore("output 1", "output 2")
        if causal != "none":
            need(key.shape[2] == query.shape[2], "its causal mask is aligned with neither end of the keys")
            causal = "last"
        steps = [_appended(node[4], key, node.outputs[1]), _appended(node[5], value, node.outputs[2])]
        key, value = (step.outputs["output"] for step in steps)
    if mask := node.optional(3):
        need(mask.shape[-1:] == key.shape[2:3], "its mask is shorter than the keys")
    attrs = {"scale": node.attr("scale", None), "causal": causal}
    return [*steps, bind("attention", [query, key, value, mask], output, **attrs)]


NODES: dict[str, Translate] = {"RotaryEmbedding": _rotary_embedding, "Attention": _attention}
