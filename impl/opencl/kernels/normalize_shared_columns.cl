{# For a GPU. Several work-items normalize each column. If each of them `holds` its share in one batch, the column is read
   once. Otherwise the later passes read it again. #}
{% import "common.cl" as c with context %}
{% import "sharers.cl" as s with context %}
{% set n = lanes if lanes > 1 else "" %}
{% set holds = primitive.holds %}
{% macro each_batch(depth) %}
{% set body = caller() %}
{% if holds %}
    if (x < {{ depth }}) {
{{ body }}
    }
{% else %}
{% call s.down_column(depth) %}
{% for k in range(batch) %}
        const float{{ n }} v{{ k }} = {{ s.load("source", c.clamped(k), n) }};
{% endfor %}
{{ body }}
{% endcall %}
{% endif %}
{% endmacro %}
{# Combines `value(x)` over the column, and declares the result in each of its sharers. #}
{% macro over_column(result, combine, identity) %}
{% set value = caller %}
    float{{ n }} {{ result }} = {{ identity }};
{% call each_batch("p.depth") %}
{% for k in range(batch) %}
        {{ c.if_inside(k) }}{{ result }} = {{ combine }}{{ n }}({{ result }}, {{ value("v%d" % k) }});
{% endfor %}
{% endcall %}
    local float{{ n }} {{ result }}_slots[{{ group }}];
    {{ result }}_slots[slot] = {{ result }};
    {{ s.each_pair() }} {{ result }}_slots[slot] = {{ result }} = {{ combine }}{{ n }}({{ result }}, {{ result }}_slots[slot + gap]);
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    {{ result }} = {{ result }}_slots[first_slot];
{% endmacro %}
{{ c.plan() }}
{{ c.loaders_and_storer(n) }}
{% for function in (combine, center, term, spread, result) %}
{{ function.define(n) }}
{% endfor %}
float{{ n }} add{{ n }}(float{{ n }} a, float{{ n }} b) { return a + b; }

{{ c.signature() }} {
{{ s.locate() }}
{{ c.read_parameters() }}
{% if holds %}
    const int x = sharer, last = p.depth, step = sharers;
{% for k in range(batch) %}
    const float{{ n }} v{{ k }} = {{ s.load("source", "min(%s, last - 1)" % c.position(k), n) }};
{% endfor %}
{% endif %}
{% call(x) over_column("combined", "combine", identity) %}{{ x }}{% endcall %}
    const float{{ n }} middle = {{ center.call(n, combined="combined") }};
{% call(x) over_column("total", "add", "0.0f") %}{{ term.call(n, x=x, center="middle") }}{% endcall %}
    const float{{ n }} factor = {{ spread.call(n, total="total") }};
{% call each_batch("(active ? p.depth : 0)") %}
{% for k in range(batch) %}
        {{ c.if_inside(k) }}store{{ n }}({{ s.address("output", c.position(k), n) }}, {{ result.call(n, x="v%d" % k, center="middle", spread="factor") }});
{% endfor %}
{% endcall %}
}
