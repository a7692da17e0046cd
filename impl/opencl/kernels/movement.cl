{# What a copy and a gather share. #}
{% import "common.cl" as c with context %}

{% macro types() %}
typedef {{ operands.output.stored }} Element;
{% if gpu %}
typedef uint4 Vector;
{% else %}
typedef struct { uchar bytes[{{ lanes * operands.output.itemsize }}]; } Vector;
{% endif %}
{% endmacro %}

{# Stores the batch v0, v1, ... through the pointer `to`. #}
{% macro store_batch(count) %}
{% for k in range(count) %}
            {{ c.if_inside(k) }}to[{{ c.position(k) }}] = v{{ k }};
{% endfor %}
{% endmacro %}

{% macro copy_vectors() %}
        {{ c.walk(batch) }} {
{{ c.clamp(batch) }}
{% for k in range(batch) %}
            const Vector v{{ k }} = from[{{ c.clamped(k) }}];
{% endfor %}
{{ store_batch(batch) }}
        }
{% endmacro %}
