{# A team of work-items reduces each contiguous row, and joins its results in local memory. #}
{% import "common.cl" as c with context %}
{% import "reducer.cl" as r with context %}
{% macro term(n, x) -%}
{{ r.term(n, "x1 + " ~ x ~ c.times((n or 1) * operands[1].size), "extra",
          "(uint)%s * %d + (uint%d)(%s)" % (x, n, n, range(n)|join(", ")) if n else "(uint)" ~ x) }}
{%- endmacro %}
{{ c.plan() }}
{{ r.parts("", true) }}
{{ r.parts(lanes, false) }}
{% if r.extra %}
{{ c.loader(2, "") }}
{% endif %}
{{ c.signature() }} {
    local {{ r.total }} shared[{{ group }}];
    const bool active = get_global_id(0) < p.items;
{{ c.locate() }}
    {{ r.total }} total = {{ r.identity }};
    if (active) {
{% if r.extra %}
        const {{ r.extra }} extra = load2_(x2);
{% endif %}
        {{ r.total }}{{ lanes }} wide = {{ r.identity }};
{% for share, n, sum, count in (("body", lanes, "wide", batch), ("tail", "", "total", tail_batch)) %}
        {
{{ c.span(share, "int") }}
{% if gpu %}
            {{ c.walk(count, "int") }} {
{{ c.clamp(count, "int") }}
{% for k in range(count) %}
                const {{ r.total }}{{ n }} t{{ k }} = {{ term(n, c.clamped(k)) }};
{% endfor %}
{% for k in range(count) %}
                {{ c.if_inside(k) if not r.idempotent }}{{ sum }} = combine{{ n }}({{ sum }}, t{{ k }});
{% endfor %}
            }
{% else %}
            int x = first;
{% if n %}
            for (; x + 3 < last; x += 4)
                wide = combine{{ n }}(wide, combine{{ n }}(combine{{ n }}({{ term(n, "x") }}, {{ term(n, "(x + 1)") }}),
                    combine{{ n }}({{ term(n, "(x + 2)") }}, {{ term(n, "(x + 3)") }})));
{% endif %}
            for (; x < last; x++) {{ sum }} = combine{{ n }}({{ sum }}, {{ term(n, "x") }});
{% endif %}
        }
{% endfor %}
{% for lane in range(0, lanes, 2) %}
        total = combine(total, combine(wide.s{{ lane }}, wide.s{{ lane + 1 }}));
{% endfor %}
    }
{{ c.team_reduction("total", "combine") }}
    if (active && member == 0) {{ r.finish("", "x0", "shared[get_local_id(0)]") }}
}
