{# Each work-item normalizes whole columns. #}
{% import "common.cl" as c with context %}
{% set chain = 1024 %}
{% macro at_level(name, n) -%}
{{ c.address(name, "x", n) }} + level * p.depth_stride.{{ name }}
{%- endmacro %}
{% macro element(n) -%}
load{{ n }}_source({{ at_level("source", n) }})
{%- endmacro %}
{# After a chain of additions, a long sum starts a new block. #}
{% macro down_column(n, result, combine, identity, value) %}
            float{{ n }} {{ result }} = {{ identity }};
            for (long start = 0; start < p.depth; start += {{ chain }}) {
                float{{ n }} block = {{ identity }};
                for (long level = start; level < min(start + {{ chain }}, p.depth); level++)
                    block = {{ combine }}{{ n }}(block, {{ value }});
                {{ result }} = {{ combine }}{{ n }}({{ result }}, block);
            }
{% endmacro %}
{{ c.plan() }}
{% for n in ("", lanes) %}
{{ c.loader("source", n) }}
{{ c.storer(n) }}
{% for function in (combine, center, term, spread, result) %}
{{ function.define(n) }}
{% endfor %}
float{{ n }} add{{ n }}(float{{ n }} a, float{{ n }} b) { return a + b; }
{% endfor %}
{{ c.signature() }} {
    if (get_global_id(0) >= p.items) return;
{{ c.locate() }}
{{ c.read_parameters() }}
{% for share, n in (("body", lanes), ("tail", "")) %}
    {
{{ c.span(share) }}
        {{ c.walk() }} {
{{ down_column(n, "combined", "combine", identity, element(n)) }}
            const float{{ n }} middle = {{ center.call(n, combined="combined") }};
{{ down_column(n, "total", "add", "0.0f", term.call(n, x=element(n), center="middle")) }}
            const float{{ n }} factor = {{ spread.call(n, total="total") }};
            for (long level = 0; level < p.depth; level++)
                store{{ n }}({{ at_level("output", n) }}, {{ result.call(n, x=element(n), center="middle", spread="factor") }});
        }
    }
{% endfor %}
}
