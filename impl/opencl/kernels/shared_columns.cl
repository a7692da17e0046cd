{# For a GPU, and columns that are too few to fill it. Several work-items reduce each. #}
{% import "common.cl" as c with context %}
{% import "sharers.cl" as s with context %}
{% set n = lanes if lanes > 1 else "" %}
{{ c.plan() }}
{{ c.loader("source", n) }}
{% if "extra" in operands %}
{{ c.loader("extra", "" if traits.uses_positions else n) }}
{% endif %}
{{ c.storer(n) }}
{{ term.define(n) }}
{{ combine.define(n) }}
{{ finish.define(n) }}
{{ c.signature() }} {
    local {{ total_type }}{{ n }} totals[{{ group }}];
{{ s.locate() }}
{{ c.read_parameters() }}
{% if "extra" in operands %}
    const {{ operands.extra.register }}{{ n }} extra_value = {{ "load_extra(extra)" if traits.uses_positions else c.load("extra", "item", n) }};
{% endif %}
    {{ total_type }}{{ n }} total = {{ identity }};
{% call s.down_column("(int)p.depth") %}
{% for k in range(batch) %}
        const {{ total_type }}{{ n }} t{{ k }} = {{ term.call(n, x=s.load("source", c.clamped(k), n), extra="extra_value", position="(uint)" ~ c.clamped(k)) }};
{% endfor %}
{% for k in range(batch) %}
        {{ c.if_inside(k) if not traits.selects }}total = combine{{ n }}(total, t{{ k }});
{% endfor %}
{% endcall %}
    totals[slot] = total;
    {{ s.each_pair() }} totals[slot] = total = combine{{ n }}(total, totals[slot + gap]);
    }
    if (active && sharer == 0) store{{ n }}({{ c.address("output", "item", n) }}, {{ finish.call(n, total="total") }});
}
