{# A work-group passes a square through local memory, so that both its reads and its writes are contiguous. Whole,
   aligned squares go in runs of four elements, and a work-item turns blocks of four such runs in its registers. #}
{% import "common.cl" as c with context %}
{% set itemsize = operands.output.itemsize %}
{% set tile = transposed_side %}
{% set runs = tile // 4 %}
{% set items = 4 * side * side %}
{% set element = operands.output.stored %}
{# Declares the `line` and the `place` in it of each of this work-item's cells, in a grid of that size. #}
{% macro each_cell(lines, places) -%}
{{ '_Pragma("unroll%s") ' % ("" if lines * places <= 16 * items else " 16") if gpu }}for (int k = 0; k < {{ [lines * places // items, 1]|max }}; k++) {
            const uint cell = get_local_id(0) + k * {{ items }};
{% if lines * places < items %}
            if (cell >= {{ lines * places }}) break;
{% endif %}
            const int line = cell / {{ places }}, place = cell % {{ places }};
{%- endmacro %}
{# The runs of a row of the output are shuffled, to spread a column over the banks. #}
{% macro run(row, number) -%}
square[{{ row }}][({{ number }}) ^ (({{ row }}) >> 2)]
{%- endmacro %}
{% macro one(row, column) -%}
((local {{ element }} *)&{{ run(row, column ~ " >> 2") }})[{{ column }} & 3]
{%- endmacro %}
{{ c.plan() }}
{{ c.signature() }} {
    local {{ element }}4 square[{{ tile }}][{{ runs }}];
{{ c.locate_tile(tile) }}
    source += x * p.stride[0].source + y * {{ itemsize }};
    output += y * p.stride[1].output + x * {{ itemsize }};
    // Past an edge the last elements are read again, so that the loads need no branch.
    if (((size_t)source | p.stride[0].source | rows * {{ itemsize }}) % {{ 4 * itemsize }} == 0) {
        {{ each_cell(runs, runs) }}
{% for i in range(4) %}
            const {{ element }}4 v{{ i }} = *(global const {{ element }}4 *)(source + min(4 * line + {{ i }}, columns - 1) * p.stride[0].source + min(4 * place, rows - 4) * {{ itemsize }});
{% endfor %}
{% for i in range(4) %}
            {{ run("4 * place + %d" % i, "line") }} = ({{ element }}4)(v0.s{{ i }}, v1.s{{ i }}, v2.s{{ i }}, v3.s{{ i }});
{% endfor %}
        }
    } else {
        {{ each_cell(runs, tile) }}
{% for i in range(4) %}
            const {{ element }} v{{ i }} = *(global const {{ element }} *)(source + min(4 * line + {{ i }}, columns - 1) * p.stride[0].source + min(place, rows - 1) * {{ itemsize }});
{% endfor %}
            {{ run("place", "line") }} = ({{ element }}4)(v0, v1, v2, v3);
        }
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    if (((size_t)output | p.stride[1].output | columns * {{ itemsize }}) % {{ 4 * itemsize }} == 0) {
        {{ each_cell(tile, runs) }}
            if (line < rows && 4 * place < columns)
                *(global {{ element }}4 *)(output + line * p.stride[1].output + place * {{ 4 * itemsize }}) = {{ run("line", "place") }};
        }
    } else {
        {{ each_cell(tile, tile) }}
            if (line < rows && place < columns)
                *(global {{ element }} *)(output + line * p.stride[1].output + place * {{ itemsize }}) = {{ one("line", "place") }};
        }
    }
}
