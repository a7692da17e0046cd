{# A product of so few rows that tiles would be mostly empty. Several work-items share each dot product. #}
{% import "common.cl" as c with context %}
{% set number = operands.output.register %}
{{ c.plan() }}
{% for n in ("", lanes) %}
{% for name in operands if name not in ("output", "addend") %}
{{ c.loader(name, n) }}
{% endfor %}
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
{% if "second_source" in operands %}
    const int second_depth = p.parameter.second_depth, second_vectors = p.body.end ? second_depth / {{ lanes }} : 0;
{% for n, sum, first, last in ((lanes, "wide", "item", "second_vectors"), ("", "total", "second_vectors * %d + item" % lanes, "second_depth")) %}
    if (active) _Pragma("unroll 4") for (int x = {{ first }}; x < {{ last }}; x += {{ c.sharers }})
        {{ sum }} += {{ c.load("second_source", "x", n) }} * {{ c.load("second_weights", "x", n) }};
{% endfor %}
{% endif %}
    total += {% for lane in range(lanes) %}wide.s{{ lane }}{{ " + " if not loop.last }}{% endfor %};
{{ c.join("total", "add", "shared") }}
    if (active && item == 0) {
{{ c.finish_product("addend") }}
        store(output, total);
    }
}
