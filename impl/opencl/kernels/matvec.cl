{# A product of so few rows that tiles would be mostly empty. Several work-items share each dot product. #}
{% import "common.cl" as c with context %}
{% set number = operands.output.register %}
{{ c.plan() }}
{% for n in ("", lanes) %}
{{ c.loader("source", n) }}
{{ c.loader("weights", n) }}
{% endfor %}
{{ c.storer("") }}
{{ c.shuffle(number, 1) }}
{{ number }} add({{ number }} a, {{ number }} b) { return a + b; }

{{ c.signature() }} {
    local {{ number }} shared[{{ group }}];
    const bool active = get_global_id(0) < p.items;
{{ c.locate(in_tree=true) }}
    {{ number }} total = 0;
    {{ number }}{{ lanes }} wide = 0;
{% for share, n, sum in (("body", lanes, "wide"), ("tail", "", "total")) %}
    if (active) {
{{ c.span(share, "int") }}
        _Pragma("unroll 4") for (int x = first; x < last; x += {{ "step" if gpu else 1 }})
            {{ sum }} += {{ c.load("source", "x", n) }} * {{ c.load("weights", "x", n) }};
    }
{% endfor %}
    total += {% for lane in range(lanes) %}wide.s{{ lane }}{{ " + " if not loop.last }}{% endfor %};
{{ c.join("total", "add", "shared") }}
    if (active && item == 0) {
{{ c.finish_product("addend") }}
        store(output, total);
    }
}
