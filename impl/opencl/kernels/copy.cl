{# A strided copy. #}
{% import "common.cl" as c with context %}
{% import "movement.cl" as m with context %}
{{ c.plan() }}
{{ m.types() }}
{{ c.signature() }} {
{% if not dense %}
    if (get_global_id(0) >= p.items) return;
{% endif %}
{{ c.locate() }}
{{ m.copy_row() }}
}
