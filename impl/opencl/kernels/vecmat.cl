{# One row times weights that are contiguous along the columns. A work-group takes a strip of them. Each work-item
   sums four columns over a slice of the depth, and the slices are added at the end. #}
{% import "common.cl" as c with context %}
{% set across = vecmat_columns // 4 %}
{% set slices = group // across %}
{% set itemsize = operands.weights.itemsize %}
{# Adds the work-item's levels, a batch at a time. `caller(line)` gives its four weights of one. #}
{% macro add_levels() %}
        const int step = {{ slices }}, last = p.depth;
        _Pragma("unroll 1") for (int x = slice; x < last; x += step{{ c.times(batch) }}) {
{{ c.clamp(batch, "int") }}
{% for k in range(batch) %}
            const float a{{ k }} = {{ c.load("source", c.clamped(k), "") }};
            const float4 b{{ k }} = {{ caller("weights + %s * p.depth_stride.weights" % c.clamped(k)) }};
{% endfor %}
{% for k in range(batch) %}
            sums = {{ c.position(k) }} < last ? sums + a{{ k }} * b{{ k }} : sums;
{% endfor %}
        }
{% endmacro %}
{{ c.plan() }}
{{ c.loader("source", "") }}
{{ c.loader("source", 4) }}
{{ c.storer("") }}
{{ c.signature() }} {
    local float4 shared[{{ group }}];
{{ c.locate_tile(vecmat_columns, height=1) }}
    const int item = get_local_id(0), across = item % {{ across }}, slice = item / {{ across }};
    source += y * p.stride[1].source;
    weights += x * {{ itemsize }};
    float4 sums = 0;
    // Past the edge, the last columns are read again.
    if (((size_t)weights | p.depth_stride.weights | columns * {{ itemsize }}) % {{ 4 * itemsize }} == 0) {
        const int place = min(4 * across, columns - 4) * {{ itemsize }};
{% call(line) add_levels() %}load4_source({{ line }} + place){% endcall %}
    } else {
{% for j in range(4) %}
        const int place{{ j }} = min(4 * across + {{ j }}, columns - 1) * {{ itemsize }};
{% endfor %}
{% call(line) add_levels() %}(float4)({% for j in range(4) %}load_source({{ line }} + place{{ j }}){{ ", " if not loop.last }}{% endfor %}){% endcall %}
    }
    shared[item] = sums;
    barrier(CLK_LOCAL_MEM_FENCE);
    // A tree in which each work-item adds up to eight slices.
{% for count in (512, 64, 8) if slices > count %}
    if (slice < {{ count }}) {
        for (int i = 1; i < {{ [slices // count, 8]|min }}; i++) sums += shared[item + i * {{ count * across }}];
        shared[item] = sums;
    }
    barrier(CLK_LOCAL_MEM_FENCE);
{% endfor %}
    for (int column = item; column < columns; column += {{ group }}) {
        float total = 0;
        for (int i = 0; i < {{ [slices, 8]|min }}; i++) total += ((local float *)shared)[i * {{ vecmat_columns }} + column];
{{ c.finish_product("addend + y * p.stride[1].addend + (x + column) * 4") }}
        store(output + y * p.stride[1].output + (x + column) * {{ operands.output.itemsize }}, total);
    }
}
