{# Each work-item reduces whole columns. On a CPU it crosses many of them a few rows at a time, as caches like. #}
{% import "common.cl" as c with context %}
{% set has_extra = "extra" in operands %}
{# Every column starts from the same position, but any other extra operand has an element for each. #}
{% macro load_extra(n) -%}
{% if traits.uses_positions %}load_extra(extra){% elif has_extra %}{{ c.load("extra", "x", n) }}{% endif %}
{%- endmacro %}
{% macro term_at(n, level, extra) -%}
{% set value = "load%s_source(%s + %s * p.depth_stride.source)" % (n, c.address("source", "x", n), level) %}
{{ term.call(n, x=value, extra=extra, position="(uint)" ~ level) }}
{%- endmacro %}
{% macro store_result(n, total) -%}
store{{ n }}({{ c.address("output", "x", n) }}, {{ finish.call(n, total=total) }});
{%- endmacro %}
{{ c.plan() }}
{% for n in ("", lanes) %}
{{ c.loader("source", n) }}
{% if has_extra %}
{{ c.loader("extra", n) }}
{% endif %}
{{ c.storer(n) }}
{{ term.define(n) }}
{{ combine.define(n) }}
{{ finish.define(n) }}
{% endfor %}
{{ c.signature() }} {
    if (get_global_id(0) >= p.items) return;
{{ c.locate() }}
{{ c.read_parameters() }}
{% for share, n in (("body", lanes), ("tail", "")) %}
    {
{{ c.span(share) }}
{% if n and not gpu %}
        {{ total_type }}{{ n }} totals[{{ slots }}];
        {{ c.walk() }} totals[x - first] = {{ identity }};
        long level = 0;
        for (; level + 3 < p.depth; level += 4)
            {{ c.walk() }} {
                {{ total_type }}{{ n }} total = totals[x - first];
{% for level in ("level", "(level + 1)", "(level + 2)", "(level + 3)") %}
                total = combine{{ n }}(total, {{ term_at(n, level, load_extra(n)) }});
{% endfor %}
                totals[x - first] = total;
            }
        for (; level < p.depth; level++)
            {{ c.walk() }} totals[x - first] = combine{{ n }}(totals[x - first], {{ term_at(n, "level", load_extra(n)) }});
        {{ c.walk() }} {{ store_result(n, "totals[x - first]") }}
{% else %}
        {{ c.walk() }} {
{% if has_extra %}
            const {{ operands.extra.register }}{{ n }} extra_value = {{ load_extra(n) }};
{% endif %}
            {{ total_type }}{{ n }} total = {{ identity }};
            {{ '_Pragma("unroll 1") ' if not gpu }}for (int level = 0, depth = p.depth; level < depth; level += {{ batch }}) {
{% if batch > 1 %}
                const int final = depth - 1{% for k in range(1, batch) %}, level{{ k }} = min(level + {{ k }}, final){% endfor %};
{% endif %}
{% for k in range(batch) %}
                const {{ total_type }}{{ n }} t{{ k }} = {{ term_at(n, "level%s" % (k or ""), "extra_value") }};
{% endfor %}
{% for k in range(batch) %}
                {{ "if (level + %d < depth) " % k if k and not traits.selects }}total = combine{{ n }}(total, t{{ k }});
{% endfor %}
            }
            {{ store_result(n, "total") }}
        }
{% endif %}
    }
{% endfor %}
}
