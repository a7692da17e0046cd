"""The tile kernels of every formula."""

from ..emit.control import loop
from ..emit.memory import LINE, stack, store, write_row
from ..emit.tables import Table
from ..emit.target import INSTRUCTION_SET, IS_X86, REGISTER_BYTES
from ..emit.tile import LANES, RowReader, Tile
from ..emit.vector import Value, joined, lane_numbers

FEW_OPERATIONS = 8  # in a formula that leaves the processor waiting for memory
FUNCTIONS = {"exp", "exp2", "log", "pow", "sin", "cos"}  # each takes more than that


def _most_paired_lanes(operations: list[str], output_dtype: str) -> int:
    """A long formula would wait for itself, unless a pair of vectors fills four registers. With a division,
    it takes eight, where there are so many."""
    divides = "/" in operations and output_dtype == "f32" and INSTRUCTION_SET == "AVX-512"
    return max(LANES, REGISTER_BYTES if divides else REGISTER_BYTES // 2)


def map_rows(t: Tile) -> None:
    output = t["output"]
    inputs = {name: operand for name, operand in t.operands.items() if name != "output"}
    operations = [node.op for node in t.signature.formula.nodes() if node.arguments]
    is_light = len(operations) <= FEW_OPERATIONS and FUNCTIONS.isdisjoint(operations)
    paired_lanes = LANES if is_light else _most_paired_lanes(operations, output.element.name)
    # Streaming is fastest a whole line at a time, and so is logic, which stays in bytes.
    is_logic = set(t.signature.dtypes) == {"bool"}
    lanes = LINE // output.itemsize if t.stream or is_logic else paired_lanes
    with loop(0, t.rows) as y:
        readers = {
            name: RowReader(operand, y, lanes, prefetches=t.stream) for name, operand in inputs.items()
        }

        def compute(*positions: Value, count: Value | None = None) -> Value:
            values = {
                name: joined([reader.read(x, count) for x in positions]) for name, reader in readers.items()
            }
            return t.for_output(t.evaluate(t.signature.formula, **values))

        def produce(position: Value, count: Value | None) -> Value:
            return compute(position, count=count)

        pair = compute if IS_X86 and LANES <= lanes <= paired_lanes else None
        write_row(output.row(y), t.columns, output.itemsize, lanes, t.stream, produce, pair, is_light)


def map_by_table(t: Tile) -> None:
    """Of one byte to one byte. The formula is worked out once for each code."""
    (_, output), (name, source) = t.operands.items()
    entries = stack(256)
    with loop(0, 256, LANES, short=True) as first:
        codes = (lane_numbers(LANES) + first.to("s32")).to(source.element.stored).to(source.element.register)
        store(entries + first, t.for_output(t.evaluate(t.signature.formula, **{name: codes})))
    table = Table(entries)
    with loop(0, t.rows) as y:
        reader = RowReader(source, y, REGISTER_BYTES, prefetches=t.stream)

        def produce(position: Value, count: Value | None) -> Value:
            return table[reader.read(position, count)]

        write_row(output.row(y), t.columns, 1, REGISTER_BYTES, t.stream, produce)
