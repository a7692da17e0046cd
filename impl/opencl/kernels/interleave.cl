{# A transposition into a few columns. A work-group takes a run of rows, and its work-items take their elements in
   the output's order. #}
{% import "common.cl" as c with context %}
{% set element = operands.output.stored %}
{% set itemsize = operands.output.itemsize %}
{{ c.plan() }}
{{ c.signature() }} {
{{ c.locate_tile(interleaved_rows) }}
    source += y * {{ itemsize }};
    output += y * p.stride[1].output;
    const uint last = rows * columns, step = {{ 4 * side * side }};
    _Pragma("unroll 1") for (uint x = get_local_id(0); x < last; x += step{{ c.times(tail_batch) }}) {
{{ c.clamp(tail_batch, "uint") }}
{% for k in range(tail_batch) %}
        const uint row{{ k }} = {{ c.clamped(k) }} / columns, column{{ k }} = {{ c.clamped(k) }} - row{{ k }} * columns;
        const {{ element }} v{{ k }} = *(global const {{ element }} *)(source + column{{ k }} * p.stride[0].source + row{{ k }} * {{ itemsize }});
{% endfor %}
{% for k in range(tail_batch) %}
        {{ c.if_inside(k) }}*(global {{ element }} *)(output + row{{ k }} * p.stride[1].output + column{{ k }} * {{ itemsize }}) = v{{ k }};
{% endfor %}
    }
}
