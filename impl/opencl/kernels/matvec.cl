{# A product of so few rows that tiles would be mostly empty: a team of work-items for each output. #}
{% import "common.cl" as c with context %}
{% set number, size = operands[0].register, operands[1].size %}
{{ c.plan() }}
{{ c.loader(1, "") }}
{{ c.loader(1, lanes) }}
{{ c.storer("") }}
{{ number }} add({{ number }} a, {{ number }} b) { return a + b; }

{{ c.signature() }} {
    local {{ number }} shared[{{ group }}];
    const bool active = get_global_id(0) < p.items;
{{ c.locate() }}
    {{ number }} total = 0;
    {{ number }}{{ lanes }} wide = 0;
{% for share, n, sum in (("body", lanes, "wide"), ("tail", "", "total")) %}
    if (active) {
{{ c.span(share, "int") }}
        _Pragma("unroll 4") for (int x = first; x < last; x += {{ "step" if gpu else 1 }})
            {{ sum }} += load1_{{ n }}(x1 + x{{ c.times((n or 1) * size) }}) * load1_{{ n }}(x2 + x{{ c.times((n or 1) * size) }});
    }
{% endfor %}
    total += {% for lane in range(lanes) %}wide.s{{ lane }}{{ " + " if not loop.last }}{% endfor %};
{{ c.team_reduction("total", "add") }}
    if (active && member == 0) {
        total = shared[get_local_id(0)];
{{ c.finish_product("x3") }}
        store(x0, total);
    }
}
