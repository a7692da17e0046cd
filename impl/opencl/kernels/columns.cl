{# Each work-item reduces whole columns. With several slots it crosses them a few rows at a time, as caches like. #}
{% import "common.cl" as c with context %}
{% import "reducer.cl" as r with context %}
{% macro extra(n) -%}
{% if not r.extra -%}
0
{%- elif n -%}
(p.stride[0][2] ? load2_{{ n }}(x2 + x * 4) : load2_(x2))
{%- else -%}
load2_(x2 + x * p.stride[0][2])
{%- endif %}
{%- endmacro %}
{% macro term(n, level, value) -%}
term{{ n }}(x1 + ({{ level }}) * p.depth_stride[1] + x * {{ operands[1].size }}, {{ value }}, (uint)({{ level }}), {{ r.ints() }})
{%- endmacro %}
{{ c.plan() }}
{% for n in ("", lanes) %}
{{ r.parts(n, true) }}
{% if r.extra %}
{{ c.loader(2, n) }}
{% endif %}
{% endfor %}
{{ c.signature() }} {
    if (get_global_id(0) >= p.items) return;
{{ c.locate() }}
{% for share, n in (("body", lanes), ("tail", "")) %}
{% set result = "x0 + x * %d" % operands[0].size %}
    {
{{ c.span(share) }}
{% if n and slots > 1 %}
{% set each_slot = "for (long x = first, slot = 0; x < last; x += step, slot++)" %}
        {{ r.total }}{{ n }} totals[{{ slots }}];
        {{ each_slot }} totals[slot] = {{ r.identity }};
        long level = 0;
        for (; level + 3 < p.depth; level += 4)
            {{ each_slot }} {
                _Pragma("unroll") for (int k = 0; k < 4; k++)
                    totals[slot] = combine{{ n }}(totals[slot], {{ term(n, "level + k", extra(n)) }});
            }
        for (; level < p.depth; level++)
            {{ each_slot }} totals[slot] = combine{{ n }}(totals[slot], {{ term(n, "level", extra(n)) }});
        {{ each_slot }} {{ r.finish(n, result, "totals[slot]") }}
{% else %}
        for (long x = first; x < last; x += step) {
            const {{ r.extra or "int" }}{{ n }} extra = {{ extra(n) }};
            {{ r.total }}{{ n }} total = {{ r.identity }};
{% if gpu %}
            for (int level = 0; level < (int)p.depth; level += {{ batch }}) {
                {{ r.total }}{{ n }} terms[{{ batch }}];
                {{ c.each_of(batch) }} terms[k] = {{ term(n, "min(level + k, (int)p.depth - 1)", "extra") }};
                {{ c.each_of(batch) }} if (level + k < (int)p.depth) total = combine{{ n }}(total, terms[k]);
            }
{% else %}
            for (long level = 0; level < p.depth; level++) total = combine{{ n }}(total, {{ term(n, "level", "extra") }});
{% endif %}
            {{ r.finish(n, result, "total") }}
        }
{% endif %}
    }
{% endfor %}
}
