{# A work-group stages slabs of both operands in local memory, level by level of the depth. Each work-item adds up the
   outer products of four rows and four columns. Larger blocks take so many registers that too few work-groups run. #}
{% import "common.cl" as c with context %}
{% set tile = 8 * side %}
{% set slab = 32 %}
{% set items = 4 * side * side %}
{# In vectors of four. The spare one after every four levels spreads the stores of a transposition over the banks. #}
{% set quads = tile // 4 %}
{% set pitch = 4 * quads + 1 %}
{% set loads = quads * slab // items %}
{% set operand = operands.source %}
{% set number, itemsize = operand.register, operand.itemsize %}
{% set unrolled = '_Pragma("unroll") for' if gpu else "for" %}
{% set each_load = unrolled ~ " (uint k = 0, quad = get_local_id(0); k < %d; k++, quad += %d)" % (loads, items) %}
{# Defines a function that takes this work-item's vectors of a slab whose lines have `width` elements, with zeros past
   `lines` and `length`. It does not widen them, which would have to wait for each load. #}
{% macro fetcher(name, width) %}
void {{ name }}({{ operand.stored }}4 *held, global const char *corner, long stride, int lines, int length, bool in_vectors) {
    {{ each_load }} {
        const int line = quad / {{ width // 4 }}, place = quad % {{ width // 4 }} * 4;
        global const char *at = corner + (line * stride + place * {{ itemsize }});
        const int count = line < lines ? length - place : 0;
        held[k] = 0;
        if (in_vectors) {
            if (count > 0) held[k] = {{ c.stored_value(operand, 4) }};
        } else {
{% for lane in range(4) %}
            if (count > {{ lane }}) held[k].s{{ lane }} = ((global const {{ operand.stored }} *)at)[{{ lane }}];
{% endfor %}
        }
    }
}
{% endmacro %}
{% macro fetch(level) %}
        fetch_rows(left, source + {{ level }} * {{ itemsize }}, p.stride[1].source, rows, depth - {{ level }}, source_aligns);
{% if weights_by_level is defined %}
        fetch_levels(right, weights + {{ level }} * p.depth_stride.weights, p.depth_stride.weights, depth - {{ level }}, columns, weights_align);
{% else %}
        fetch_rows(right, weights + {{ level }} * {{ itemsize }}, p.stride[0].weights, columns, depth - {{ level }}, weights_align);
{% endif %}
{% endmacro %}
{% macro aligns(name, stride, length) -%}
((size_t){{ name }} | p.{{ stride }}.{{ name }} | {{ length }} * {{ itemsize }}) % {{ 4 * itemsize }} == 0
{%- endmacro %}
{% macro stage_transposed(held, target) %}
        {{ each_load }} {
            local {{ number }} *to = (local {{ number }} *)({{ target }} + quad % {{ slab // 4 }} * {{ pitch }}) + quad / {{ slab // 4 }};
            const {{ number }}4 levels = widen({{ held }}[k]);
{% for lane in range(4) %}
            to[{{ lane * tile }}] = levels.s{{ lane }};
{% endfor %}
        }
{% endmacro %}
{{ c.plan() }}
{{ c.storer("") }}
{{ number }}4 widen(const {{ operand.stored }}4 stored) {
{% if operand.dtype == "f16" %}
    return vload_half4(0, (const half *)&stored);
{% elif operand.decode %}
    const uint4 bits = convert_uint4(stored);
{{ operand.decode.body(4) }}
{% else %}
    return convert_{{ number }}4(stored);
{% endif %}
}

{{ fetcher("fetch_rows", slab) }}
{{ fetcher("fetch_levels", tile) if weights_by_level is defined }}
{{ c.signature() }} {
    local {{ number }}4 staged[2 * {{ slab // 4 * pitch }}];
    local {{ number }}4 *staged_weights = staged + {{ slab // 4 * pitch }};
{{ c.locate_tile(tile) }}
    const int depth = p.depth;
    // Four neighbours form a square, so that each of their reads of local memory serves two.
    const uint item = get_local_id(0);
    const uint across = (item % 2 + item / 4 * 2) % {{ quads }}, down = item / 2 % 2 + item / {{ 2 * quads }} * 2;
    source += y * p.stride[1].source;
    weights += x * p.stride[0].weights;
    const bool source_aligns = {{ aligns("source", "stride[1]", "depth") }};
    const bool weights_align = {{ aligns("weights", "depth_stride", "columns") if weights_by_level is defined else aligns("weights", "stride[0]", "depth") }};
    {{ operand.stored }}4 left[{{ loads }}], right[{{ loads }}];
    {{ number }}4 sums[4];
    {{ unrolled }} (int i = 0; i < 4; i++) sums[i] = 0;
{{ fetch(0) }}
    _Pragma("unroll 1") for (int next = {{ slab }}; next < depth + {{ slab }}; next += {{ slab }}) {
{{ stage_transposed("left", "staged") }}
{% if weights_by_level is defined %}
        {{ each_load }} staged_weights[quad + quad / {{ 4 * quads }}] = widen(right[k]);
{% else %}
{{ stage_transposed("right", "staged_weights") }}
{% endif %}
        barrier(CLK_LOCAL_MEM_FENCE);
{{ fetch("next") }}
        if (4 * down < rows && 4 * across < columns) {
            {{ unrolled }} (int level = 0; level < {{ slab }}; level++) {
                const int start = level * {{ quads }} + level / 4;
                const {{ number }}4 b = (staged_weights + across)[start], a = (staged + down)[start];
{% for i in range(4) %}
                sums[{{ i }}] += a.s{{ i }} * b;
{% endfor %}
            }
        }
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    // The sums pass through local memory too, so that neighbours write neighbouring outputs.
    {{ unrolled }} (int i = 0; i < 4; i++) staged[(i * {{ quads }} + down) * {{ quads }} + across] = sums[i];
    barrier(CLK_LOCAL_MEM_FENCE);
    {{ unrolled }} (int k = 0; k < {{ tile * tile // items }}; k++) {
        const uint line = item / {{ tile }} + k * {{ items }} / {{ tile }}, column = item % {{ tile }} + k * {{ items }} % {{ tile }};
        const uint row = line % {{ quads }} * 4 + line / {{ quads }};
        if (row < rows && column < columns) {
            {{ number }} total = ((local {{ number }} *)staged + item)[k * {{ items }}];
{{ c.finish_product("addend + (y + row) * p.stride[1].addend + (x + column) * 4") }}
            store(output + (y + row) * p.stride[1].output + (x + column) * {{ operands.output.itemsize }}, total);
        }
    }
}
