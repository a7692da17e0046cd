{# Several work-items reduce each contiguous row, and join their results in local memory. #}
{% import "common.cl" as c with context %}
{% macro term_at(n, x) -%}
{% set position = "(uint)%s * %d + (uint%d)(%s)" % (x, n, n, range(n)|join(", ")) if n else "(uint)" ~ x %}
{{ term.call(n, x=c.load("source", x, n), extra="extra_value", position=position) }}
{%- endmacro %}
{{ c.plan() }}
{% for n in ("", lanes) %}
{{ c.loader("source", n) }}
{{ term.define(n) }}
{{ combine.define(n) }}
{{ code.define(n) if "codes" in operands }}
{% endfor %}
{% if "extra" in operands %}
{{ c.loader("extra", "") }}
{% endif %}
{{ c.storer("") }}
{{ finish.define("") }}
{{ c.signature() }} {
    local {{ total_type }} shared[{{ group }}];
    const bool active = get_global_id(0) < p.items;
{{ c.locate(in_tree=true) }}
{{ c.read_parameters() }}
    {{ total_type }} total = {{ identity }};
    if (active) {
{% if "extra" in operands %}
        const {{ operands.extra.register }} extra_value = load_extra(extra);
{% endif %}
        {{ total_type }}{{ lanes }} wide = {{ identity }};
{% for share, n, sum, count in (("body", lanes, "wide", batch), ("tail", "", "total", tail_batch)) %}
        {
{{ c.span(share, "int") }}
{% if gpu %}
            {{ c.walk(count, "int") }} {
{{ c.clamp(count, "int") }}
{% for k in range(count) %}
                const {{ total_type }}{{ n }} t{{ k }} = {{ term_at(n, c.clamped(k)) }};
{% endfor %}
{% for k in range(count) %}
                {{ c.if_inside(k) if not traits.selects }}{{ sum }} = combine{{ n }}({{ sum }}, t{{ k }});
{% endfor %}
            }
{% else %}
            int x = first;
{% if n %}
            for (; x + 3 < last; x += 4)
                wide = combine{{ n }}(wide, combine{{ n }}(combine{{ n }}({{ term_at(n, "x") }}, {{ term_at(n, "(x + 1)") }}),
                    combine{{ n }}({{ term_at(n, "(x + 2)") }}, {{ term_at(n, "(x + 3)") }})));
{% endif %}
            for (; x < last; x++) {{ sum }} = combine{{ n }}({{ sum }}, {{ term_at(n, "x") }});
{% endif %}
        }
{% endfor %}
{% for lane in range(0, lanes, 2) %}
        total = combine(total, combine(wide.s{{ lane }}, wide.s{{ lane + 1 }}));
{% endfor %}
    }
{{ c.tree("total", "combine") }}
    if (active && item == 0) store(output, {{ finish.call("", total="shared[get_local_id(0)]") }});
{% if "codes" in operands %}
    barrier(CLK_LOCAL_MEM_FENCE);
    const float scale = {{ finish.call("", total="shared[get_local_id(0) - item]") }};
{% for share, n, count in (("body", lanes, batch), ("tail", "", tail_batch)) %}
    if (active) {
{{ c.span(share, "int") }}
        {{ c.walk(count, "int") }} {
{{ c.clamp(count, "int") }}
{% for k in range(count) %}
            const float{{ n }} v{{ k }} = {{ c.load("source", c.clamped(k), n) }};
{% endfor %}
{% for k in range(count) %}
            {{ c.if_inside(k) }}((global char{{ n }} *)codes)[{{ c.position(k) }}] = convert_char{{ n }}({{ code.call(n, x="v%d" % k, scale="(float%s)scale" % n) }});
{% endfor %}
        }
    }
{% endfor %}
{% endif %}
}
