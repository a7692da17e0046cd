{# A team of work-items reduces each contiguous row, and joins its results in local memory. #}
{% import "common.cl" as c with context %}
{% import "reducer.cl" as r with context %}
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
{% for share, n, sum in (("body", lanes, "wide"), ("tail", "", "total")) %}
{% set size = operands[1].size %}
        {
{{ c.span(share) }}
            long x = first;
            for (; x + 3 * step < last; x += 4 * step) {
                {{ r.total }}{{ n }} terms[4];
                _Pragma("unroll") for (int k = 0; k < 4; k++)
                    terms[k] = term{{ n }}(x1 + (x + k * step) * {{ size }}, extra, (uint)(x + k * step) + {{ c.lane_numbers(n) }}, {{ r.ints() }});
                {{ sum }} = combine{{ n }}({{ sum }}, combine{{ n }}(combine{{ n }}(terms[0], terms[1]), combine{{ n }}(terms[2], terms[3])));
            }
            for (; x < last; x += step)
                {{ sum }} = combine{{ n }}({{ sum }}, term{{ n }}(x1 + x * {{ size }}, extra, (uint)x + {{ c.lane_numbers(n) }}, {{ r.ints() }}));
        }
{% endfor %}
{% for lane in range(0, lanes, 2) %}
        total = combine(total, combine(wide.s{{ lane }}, wide.s{{ lane + 1 }}));
{% endfor %}
    }
{{ c.team_reduction("total", "combine") }}
    if (active && member == 0) {{ r.finish("", "x0", "shared[get_local_id(0)]") }}
}
