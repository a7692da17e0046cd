{# A team of work-items reduces each contiguous row, and joins its results in local memory. #}
{% import "common.cl" as c with context %}
{% import "reducer.cl" as r with context %}
{% macro term(n, x) -%}
term{{ n }}(x1 + {{ x }} * {{ operands[1].size }}, extra, (uint){{ x }} + {{ c.lane_numbers(n) }}, {{ r.ints() }})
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
        const {{ r.extra or "int" }} extra = {{ "load2_(x2)" if r.extra else "0" }};
        {{ r.total }}{{ lanes }} wide = {{ r.identity }};
{% for share, n, sum, count in (("body", lanes, "wide", batch), ("tail", "", "total", tail_batch)) %}
        {
{{ c.span(share, "int") }}
            int x = first;
{% if gpu %}
            for (; x < last; x += {{ count }} * step) {
                {{ r.total }}{{ n }} terms[{{ count }}];
                {{ c.each_of(count) }} terms[k] = {{ term(n, c.batched()) }};
                {{ c.each_of(count) }} {{ c.if_inside() }} {{ sum }} = combine{{ n }}({{ sum }}, terms[k]);
            }
{% else %}
            for (; x + 3 * step < last; x += 4 * step) {
                {{ r.total }}{{ n }} terms[4];
                {{ c.each_of(4) }} terms[k] = {{ term(n, "(x + k * step)") }};
                {{ sum }} = combine{{ n }}({{ sum }}, combine{{ n }}(combine{{ n }}(terms[0], terms[1]), combine{{ n }}(terms[2], terms[3])));
            }
            for (; x < last; x += step) {{ sum }} = combine{{ n }}({{ sum }}, {{ term(n, "x") }});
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
