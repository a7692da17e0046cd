{# A strided copy. #}
{% import "common.cl" as c with context %}
{% import "movement.cl" as m with context %}
{{ c.plan() }}
{{ m.types() }}
{{ c.signature() }} {
    if (get_global_id(0) >= p.items) return;
{{ c.locate() }}
    {
{{ c.span("body") }}
        global Vector *to = (global Vector *)output;
        global const Vector *from = (global const Vector *)source;
{{ m.copy_vectors() }}
    }
    {
{{ c.span("tail") }}
        global Element *to = (global Element *)output;
        {{ c.walk(tail_batch) }} {
{{ c.clamp(tail_batch) }}
{% for k in range(tail_batch) %}
            const Element v{{ k }} = *(global const Element *)(source + {{ c.clamped(k) }} * p.stride[0].source);
{% endfor %}
{{ m.store_batch(tail_batch) }}
        }
    }
}
