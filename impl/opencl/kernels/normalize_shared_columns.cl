{# For a GPU. Several work-items normalize each column. The later passes read it again, from the cache. #}
{% import "common.cl" as c with context %}
{% import "sharers.cl" as s with context %}
{% set n = lanes if lanes > 1 else "" %}
{% macro load_batch() %}
{% for k in range(batch) %}
        const float{{ n }} v{{ k }} = {{ s.load("source", c.clamped(k), n) }};
{% endfor %}
{% endmacro %}
{# Combines `value(x)` over the column, and declares the result in each of its sharers. #}
{% macro over_column(result, combine, identity) %}
{% set value = caller %}
    float{{ n }} {{ result }} = {{ identity }};
{% call s.down_column("p.depth") %}
{{ load_batch() }}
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
{% call(x) over_column("combined", "combine", identity) %}{{ x }}{% endcall %}
    const float{{ n }} middle = {{ center.call(n, combined="combined") }};
{% call(x) over_column("total", "add", "0.0f") %}{{ term.call(n, x=x, center="middle") }}{% endcall %}
    const float{{ n }} factor = {{ spread.call(n, total="total") }};
{% call s.down_column("active ? p.depth : 0") %}
{{ load_batch() }}
{% for k in range(batch) %}
        {{ c.if_inside(k) }}store{{ n }}({{ s.address("output", c.position(k), n) }}, {{ result.call(n, x="v%d" % k, center="middle", spread="factor") }});
{% endfor %}
{% endcall %}
}
