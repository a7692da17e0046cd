{# Several work-items share each contiguous row, and join their statistics in local memory. The later passes read the
   row again, from the cache. #}
{% import "common.cl" as c with context %}
{% set inputs = (operands|list)[1:] %}
{% set shares = (("body", lanes, batch), ("tail", "", tail_batch)) %}
{% set chain = 1024 %}
{% macro float_at(name, k, n) -%}
convert_float{{ n }}({{ c.load(name, c.clamped(k), n) }})
{%- endmacro %}
{# Combines `value(n, x)` over the row, and declares the result in each of its work-items. After a chain of additions,
   a long sum starts a new block. #}
{% macro over_row(result, combine, identity) %}
    float {{ result }} = {{ identity }};
{% for share, n, count in shares %}
    if (active) {
{{ c.span(share) }}
        const long reach = {{ "step * %d" % (chain * count) if gpu else chain }};
        for (long start = first; start < last; start += reach) {
            float{{ n }} block = {{ identity }};
            _Pragma("unroll 1") for (long x = start; x < min(start + reach, last); x += {{ "step * %d" % count if gpu else 1 }}) {
{{ c.clamp(count) }}
{% for k in range(count) %}
                const float{{ n }} t{{ k }} = {{ caller(n, float_at("source", k, n)) }};
{% endfor %}
{% for k in range(count) %}
                {{ c.if_inside(k) if combine == "add" or not traits.selects }}block = {{ combine }}{{ n }}(block, t{{ k }});
{% endfor %}
            }
{% if n %}
{% for lane in range(0, n, 2) %}
            {{ result }} = {{ combine }}({{ result }}, {{ combine }}(block.s{{ lane }}, block.s{{ lane + 1 }}));
{% endfor %}
{% else %}
            {{ result }} = {{ combine }}({{ result }}, block);
{% endif %}
        }
    }
{% endfor %}
    local float {{ result }}_slots[{{ group }}];
{{ c.join(result, combine, result ~ "_slots") }}
{% endmacro %}
{{ c.plan() }}
{% for n in ("", lanes) %}
{{ c.loaders_and_storer(n) }}
{{ combine.define(n) }}
{{ term.define(n) }}
{{ result.define(n) }}
float{{ n }} add{{ n }}(float{{ n }} a, float{{ n }} b) { return a + b; }
{% endfor %}
{{ center.define("") }}
{{ spread.define("") }}
{{ c.shuffle("float", 1) }}
{{ c.signature() }} {
    const bool active = get_global_id(0) < p.items;
{{ c.locate(in_tree=true) }}
{{ c.read_parameters() }}
{% if traits.centers %}
{% call(n, x) over_row("combined", "combine", identity) %}{{ x }}{% endcall %}
    const float middle = {{ center.call("", combined="combined") }};
{% endif %}
{% call(n, x) over_row("total", "add", "0.0f") %}{{ term.call(n, x=x, center="(float%s)middle" % n) }}{% endcall %}
    const float factor = {{ spread.call("", total="total") }};
{% for share, n, count in shares %}
    if (active) {
{{ c.span(share) }}
        {{ c.walk(count) }} {
{{ c.clamp(count) }}
{% for k in range(count) %}
{% set values = {"center": "(float%s)middle" % n, "spread": "(float%s)factor" % n} %}
{% for name in inputs %}
{% do values.update({"x" if name == "source" else name: float_at(name, k, n)}) %}
{% endfor %}
            const {{ operands.output.register }}{{ n }} r{{ k }} = {{ result.call(n, **values) }};
{% endfor %}
{% for k in range(count) %}
            {{ c.if_inside(k) }}store{{ n }}({{ c.address("output", c.position(k), n) }}, r{{ k }});
{% endfor %}
        }
    }
{% endfor %}
}
