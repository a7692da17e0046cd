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
{% if formula == "reject" %}
    bool missed = false;
{% endif %}
    {
{{ c.span("body") }}
        global Vector *output = (global Vector *)x0;
{% if indexed %}
        const int row = *(global const int *)x2;
        global const Vector *source = (global const Vector *)(x1 + row * p.depth_stride[1]);
        if (row < 0 || row >= p.depth) {
{% if formula == "reject" %}
            missed = true;
{% elif gpu %}
            const Vector blank = {{ "(uint)(uchar)p.ints[0] * 0x01010101" if operands[0].size == 1 else "0" }};  // only bytes have a zero point
{% for k in range(batch) %}
            if ({{ c.position(k) }} < last) output[{{ c.position(k) }}] = blank;
{% endfor %}
{% else %}
            {{ c.walk() }}
                for (int lane = 0; lane < {{ lanes }}; lane++) ((global Element *)(output + x))[lane] = p.ints[0];
{% endif %}
        } else
{% else %}
        global const Vector *source = (global const Vector *)x1;
{% endif %}
        {{ c.walk(batch) }} {
{{ c.clamp(batch) }}
{% for k in range(batch) %}
            const Vector v{{ k }} = source[{{ c.clamped(k) }}];
{% endfor %}
{% for k in range(batch) %}
            {{ c.if_inside(k) }}output[{{ c.position(k) }}] = v{{ k }};
{% endfor %}
        }
    }
    {
{{ c.span("tail") }}
        global Element *output = (global Element *)x0;
        {{ c.walk(tail_batch) }} {
{{ c.clamp(tail_batch) }}
{% for k in range(tail_batch) %}
{% set at = "x1 + %s * p.stride[0].of[1]" % c.clamped(k) %}
{% if indexed %}
            const int row{{ k }} = *(global const int *)(x2 + {{ c.clamped(k) }} * p.stride[0].of[2]);
            Element v{{ k }} = p.ints[0];
            if (row{{ k }} >= 0 && row{{ k }} < p.depth) v{{ k }} = *(global const Element *)({{ at }} + row{{ k }} * p.depth_stride[1]);
{% if formula == "reject" %}
            else missed = true;
{% endif %}
{% else %}
            const Element v{{ k }} = *(global const Element *)({{ at }});
{% endif %}
{% endfor %}
{% for k in range(tail_batch) %}
            {{ c.if_inside(k) }}output[{{ c.position(k) }}] = v{{ k }};
{% endfor %}
        }
    }
{% if formula == "reject" %}
    if (missed) atomic_or((global uint *)x3, 1);
{% endif %}
}
