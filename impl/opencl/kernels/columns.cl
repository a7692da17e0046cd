{# Each work-item reduces whole columns. With several slots it crosses them a few rows at a time, as caches like. #}
{% import "common.cl" as c with context %}
{% import "reducer.cl" as r with context %}
{# Every column starts from the same position, but has a mean of its own. #}
{% macro extra(n) -%}
{{ "load2_(x2)" if formula == "arg" else "load2_%s(x2 + x * %d)" % (n, 4 * (n or 1)) }}
{%- endmacro %}
{% macro term(n, level, value) -%}
{{ r.term(n, "x1 + %s * p.depth_stride[1] + x%s" % (level, c.times((n or 1) * operands[1].size)), value, "(uint)" ~ level) }}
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
{% set result = "x0 + x" ~ c.times((n or 1) * operands[0].size) %}
    {
{{ c.span(share) }}
{% if n and slots > 1 %}
        {{ r.total }}{{ n }} totals[{{ slots }}];
        {{ c.walk() }} totals[x - first] = {{ r.identity }};
        long level = 0;
        for (; level + 3 < p.depth; level += 4)
            {{ c.walk() }} {
                {{ r.total }}{{ n }} total = totals[x - first];
{% for k in range(4) %}
                total = combine{{ n }}(total, {{ term(n, "(level + %d)" % k if k else "level", extra(n)) }});
{% endfor %}
                totals[x - first] = total;
            }
        for (; level < p.depth; level++)
            {{ c.walk() }} totals[x - first] = combine{{ n }}(totals[x - first], {{ term(n, "level", extra(n)) }});
        {{ c.walk() }} {{ r.finish(n, result, "totals[x - first]") }}
{% else %}
        {{ c.walk() }} {
{% if r.extra %}
            const {{ r.extra }}{{ n }} extra = {{ extra(n) }};
{% endif %}
            {{ r.total }}{{ n }} total = {{ r.identity }};
            {{ '_Pragma("unroll 1") ' if not gpu }}for (int level = 0, depth = p.depth; level < depth; level += {{ batch }}) {
{% if batch > 1 %}
                const int final = depth - 1{% for k in range(1, batch) %}, level{{ k }} = min(level + {{ k }}, final){% endfor %};
{% endif %}
{% for k in range(batch) %}
                const {{ r.total }}{{ n }} t{{ k }} = {{ term(n, "level%s" % (k or ""), "extra") }};
{% endfor %}
{% for k in range(batch) %}
                {{ "if (level + %d < depth) " % k if k and not r.idempotent }}total = combine{{ n }}(total, t{{ k }});
{% endfor %}
            }
            {{ r.finish(n, result, "total") }}
        }
{% endif %}
    }
{% endfor %}
}
