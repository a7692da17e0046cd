{# A copy from the row of a table that an index picks. The body has one index, and the tail one for each element. #}
{% import "common.cl" as c with context %}
{% import "movement.cl" as m with context %}
{% set rejects = "status" in operands %}
{% set index = operands.indices.stored %}
{{ c.plan() }}
{{ m.types() }}
{{ c.signature() }} {
    if (get_global_id(0) >= p.items) return;
{{ c.locate(["output", "source", "indices"]) }}
{% if rejects %}
    bool missed = false;
{% endif %}
    {
{{ c.span("body") }}
        global Vector *to = (global Vector *)output;
        const {{ index }} row = *(global const {{ index }} *)indices;
        global const Vector *from = (global const Vector *)(source + row * p.depth_stride.source);
        if (row < 0 || row >= p.depth) {
{% if rejects %}
            missed = true;
{% elif gpu %}
{# Only bytes have a zero point to fill with. #}
            const Vector blank = {{ "(uint)(uchar)p.parameter.fill * 0x01010101" if operands.output.itemsize == 1 else "0" }};
{% for k in range(batch) %}
            if ({{ c.position(k) }} < last) to[{{ c.position(k) }}] = blank;
{% endfor %}
{% else %}
            {{ c.walk() }}
                for (int lane = 0; lane < {{ lanes }}; lane++) ((global Element *)(to + x))[lane] = p.parameter.fill;
{% endif %}
        } else
{{ m.copy_vectors() }}
    }
    {
{{ c.span("tail") }}
        {{ c.walk(tail_batch) }} {
{{ c.clamp(tail_batch) }}
{% for k in range(tail_batch) %}
            const {{ index }} row{{ k }} = *(global const {{ index }} *)(indices + {{ c.clamped(k) }} * p.stride[0].indices);
            Element v{{ k }} = p.parameter.fill;
            if (row{{ k }} >= 0 && row{{ k }} < p.depth)
                v{{ k }} = *(global const Element *)(source + {{ c.clamped(k) }} * p.stride[0].source + row{{ k }} * p.depth_stride.source);
{% if rejects %}
            else missed = true;
{% endif %}
{% endfor %}
{{ m.store_elements() }}
        }
    }
{% if rejects %}
    if (missed) atomic_or((global uint *)status, 1);
{% endif %}
}
