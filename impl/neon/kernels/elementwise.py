"""The tile kernel of every formula."""

from ..emit.control import loop
from ..emit.memory import LINE, write_row
from ..emit.tile import LANES, RowReader, Tile
from ..emit.vector import Value


def map_rows(t: Tile) -> None:
    output = t["output"]
    inputs = {name: operand for name, operand in t.operands.items() if name != "output"}
    # Streaming is fastest a whole line at a time, and so is logic, which stays in bytes.
    is_logic = set(t.signature.dtypes) == {"bool"}
    lanes = LINE // output.itemsize if t.stream or is_logic else LANES
    with loop(0, t.rows) as y:
        readers = {
            name: RowReader(operand, y, lanes, prefetches=t.stream) for name, operand in inputs.items()
        }

        def produce(position: Value, count: Value | None) -> Value:
            values = {name: reader.read(position, count) for name, reader in readers.items()}
            return t.for_output(t.evaluate(t.signature.formula, **values))

        write_row(output.row(y), t.columns, output.itemsize, lanes, t.stream, produce)
