{# A strided copy; as `gather`, from the row of a table that an index picks. #}
{% import "common.cl" as c with context %}
{% set indexed = primitive == "gather" %}
{{ c.plan() }}
typedef {{ operands[0].stored }} Element;
{% if gpu %}
typedef uint4 Vector;
{% else %}
typedef struct { uchar bytes[{{ lanes * operands[0].size }}]; } Vector;
{% endif %}

{{ c.signature(outputs=(0, 3)) }} {
    if (get_global_id(0) >= p.items) return;
{{ c.locate([operands|length, 3]|min) }}
    global Element *output = (global Element *)x0;
{% if indexed %}
    bool missed = false;
{% endif %}
    {
{{ c.span("body") }}
{% if indexed %}
        const int row = *(global const int *)x2;
        missed = row < 0 || row >= p.depth;
        global const Element *source = (global const Element *)(x1 + row * p.depth_stride[1]);
        if (missed)
            for (long x = first; x < last; x += step)
{% if gpu %}
                *(global Vector *)(output + x) = (uchar)p.ints[0] * 0x01010101u;  // only bytes have a fill but zero
{% else %}
                for (int lane = 0; lane < {{ lanes }}; lane++) output[x + lane] = p.ints[0];
{% endif %}
        else
{% else %}
        global const Element *source = (global const Element *)x1;
{% endif %}
        for (long x = first; x < last; x += {{ batch }} * step) {
            Vector values[{{ batch }}];
            {{ c.each_of(batch) }} values[k] = *(global const Vector *)(source + {{ c.batched() }});
            {{ c.each_of(batch) }} {{ c.if_inside() }} *(global Vector *)(output + x + k * step) = values[k];
        }
    }
    {
{{ c.span("tail") }}
        for (long x = first; x < last; x += {{ tail_batch }} * step) {
            Element values[{{ tail_batch }}];
            {{ c.each_of(tail_batch) }} {
                const long column = {{ c.batched() }};
{% if indexed %}
                const int row = *(global const int *)(x2 + column * p.stride[0][2]);
                const bool present = row >= 0 && row < p.depth;
                missed |= !present;
                values[k] = present ? *(global const Element *)(x1 + row * p.depth_stride[1] + column * p.stride[0][1])
                                    : (Element)p.ints[0];
{% else %}
                values[k] = *(global const Element *)(x1 + column * p.stride[0][1]);
{% endif %}
            }
            {{ c.each_of(tail_batch) }} {{ c.if_inside() }} output[x + k * step] = values[k];
        }
    }
{% if indexed %}
    if (missed && p.ints[1]) atomic_or((global uint *)x3, 1);
{% endif %}
}
