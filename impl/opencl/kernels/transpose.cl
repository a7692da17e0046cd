{# A work-group passes a square through local memory, so that both its reads and its writes are contiguous. #}
{% import "common.cl" as c with context %}
{% set itemsize = operands.output.itemsize %}
{% set tile = transposed_side %}
{% set items = 4 * side * side %}
{% set element = operands.output.stored %}
{# Declares the `line` of the square, and the `place` in it, of each of this work-item's runs of `width` elements. #}
{% macro each_run(width) -%}
{{ '_Pragma("unroll") ' if gpu }}for (int k = 0; k < {{ tile * tile // items // width }}; k++) {
            const uint start = (get_local_id(0) + k * {{ items }}){{ c.times(width) }};
            const int line = start / {{ tile }}, place = start % {{ tile }};
{%- endmacro %}
{{ c.plan() }}
{{ c.signature() }} {
    local {{ element }} square[{{ tile }}][{{ tile + 1 }}];  // the spare element spreads a column over the banks
{{ c.locate_tile(tile) }}
    source += x * p.stride[0].source + y * {{ itemsize }};
    output += y * p.stride[1].output + x * {{ itemsize }};
    const bool whole = rows == {{ tile }} && columns == {{ tile }};
    if (whole && ((size_t)source | p.stride[0].source) % {{ 4 * itemsize }} == 0) {
        {{ each_run(4) }}
            const {{ element }}4 run = *(global const {{ element }}4 *)(source + line * p.stride[0].source + place * {{ itemsize }});
{% for i in range(4) %}
            square[line][place + {{ i }}] = run.s{{ i }};
{% endfor %}
        }
    } else {
        {{ each_run(1) }}
            // Past an edge the last element is read again, so that the loads need no branch.
            square[line][place] = *(global const {{ element }} *)(source + min(line, columns - 1) * p.stride[0].source + min(place, rows - 1) * {{ itemsize }});
        }
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    if (whole && ((size_t)output | p.stride[1].output) % {{ 4 * itemsize }} == 0) {
        {{ each_run(4) }}
            *(global {{ element }}4 *)(output + line * p.stride[1].output + place * {{ itemsize }}) =
                ({{ element }}4)(square[place][line], square[place + 1][line], square[place + 2][line], square[place + 3][line]);
        }
    } else {
        {{ each_run(1) }}
            if (line < rows && place < columns)
                *(global {{ element }} *)(output + line * p.stride[1].output + place * {{ itemsize }}) = square[place][line];
        }
    }
}
