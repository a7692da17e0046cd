{# What the copies and a gather share. #}
{% import "common.cl" as c with context %}

{% macro types() %}
typedef {{ operands.output.stored }} Element;
{% if gpu %}
typedef uint4 Vector;
{% else %}
typedef struct { uchar bytes[{{ lanes * operands.output.itemsize }}]; } Vector;
{% endif %}
{% endmacro %}

{# Stores the scalars v0, v1, ... On a GPU they may lie apart. #}
{% macro store_elements() %}
{% for k in range(tail_batch) %}
            {{ c.if_inside(k) }}*(global Element *)(output + {{ c.position(k) }} * {{ "p.stride[0].output" if gpu else operands.output.itemsize }}) = v{{ k }};
{% endfor %}
{% endmacro %}

{% macro copy_vectors() %}
        {{ c.walk(batch) }} {
{{ c.clamp(batch) }}
{% for k in range(batch) %}
            const Vector v{{ k }} = from[{{ c.clamped(k) }}];
{% endfor %}
{% for k in range(batch) %}
            {{ c.if_inside(k) }}to[{{ c.position(k) }}] = v{{ k }};
{% endfor %}
        }
{% endmacro %}

{% macro copy_row() %}
    {
{{ c.span("body") }}
        global Vector *to = (global Vector *)output;
        global const Vector *from = (global const Vector *)source;
{{ copy_vectors() }}
    }
{% if not dense %}
    {
{{ c.span("tail") }}
        {{ c.walk(tail_batch) }} {
{{ c.clamp(tail_batch) }}
{% for k in range(tail_batch) %}
            const Element v{{ k }} = *(global const Element *)(source + {{ c.clamped(k) }} * p.stride[0].source);
{% endfor %}
{{ store_elements() }}
        }
    }
{% endif %}
{% endmacro %}
