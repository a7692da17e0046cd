{# For a GPU. Several work-items share a row that fits into their registers, so that they read it only once. They take
   its vectors alternately. #}
{% import "common.cl" as c with context %}
{% set n = lanes if lanes > 1 else "" %}
{% set inputs = (operands|list)[1:] %}
{% set each_held = '_Pragma("unroll") for (int k = 0; k < %d; k++) if (k < count)' % batch %}
{# Combines `caller()` of each held vector over the row, and declares the result in each of its work-items. #}
{% macro over_row(result, combine, identity) %}
    float {{ result }} = {{ identity }};
    {{ each_held }} {
        const float{{ n }} terms = {{ caller() }};
        {{ result }} = {{ combine }}({{ result }}, {{ c.across_lanes(combine, "terms", n) }});
    }
    local float {{ result }}_slots[{{ group }}];
{{ c.join(result, combine, result ~ "_slots") }}
{% endmacro %}
{{ c.plan() }}
{{ c.loaders_and_storer(n) }}
{{ combine.define("") }}
{{ center.define("") }}
{{ term.define(n) }}
{{ spread.define("") }}
{{ result.define(n) }}
{{ c.shuffle("float", 1) }}
float add(float a, float b) { return a + b; }

{{ c.signature() }} {
{{ c.locate(in_tree=true) }}
{{ c.read_parameters() }}
    // The work-item's vectors, and the bytes from one to the next.
    const int count = get_global_id(0) < p.items ? ((uint)p.body.end + {{ c.sharers }} - 1 - item) >> {{ c.sharers_shift }} : 0;
    const uint step = {{ c.sharers }} * {{ lanes * operands.source.itemsize }};
{% for name in operands %}
    {{ name }} += item * {{ lanes * operands.source.itemsize }};
{% endfor %}
    float{{ n }} held[{{ batch }}];
    // Past the end the final vector is read again, so that the loads need no branch.
    if (count > 0) _Pragma("unroll") for (int k = 0; k < {{ batch }}; k++) held[k] = convert_float{{ n }}(load{{ n }}_source(source + min(k, count - 1) * step));
{% if traits.centers %}
{% call over_row("combined", "combine", identity) %}held[k]{% endcall %}
    const float middle = {{ center.call("", combined="combined") }};
{% endif %}
{% call over_row("total", "add", "0.0f") %}{{ "held[k] = " if traits.scales_terms }}{{ term.call(n, x="held[k]", center="(float%s)middle" % n) }}{% endcall %}
    const float factor = {{ spread.call("", total="total") }};
{% set values = {"x": "held[k]", "center": "(float%s)middle" % n, "spread": "(float%s)factor" % n} %}
{% for name in inputs[1:] %}
{% do values.update({name: "load%s_%s(%s + min(k, count - 1) * step)" % (n, name, name)}) %}
{% endfor %}
    if (count == 0) return;
    _Pragma("unroll") for (int k = 0; k < {{ batch }}; k++) {
        const {{ operands.output.register }}{{ n }} results = {{ "held[k] * factor" if traits.scales_terms else result.call(n, **values) }};
        if (k < count) store{{ n }}(output + k * step, results);
    }
}
