{# For a GPU. Several work-items share a row that fits into their registers, so that they read it only once. They take
   its vectors alternately, or else its elements, which they then gather into vectors. #}
{% import "common.cl" as c with context %}
{% set inputs = (operands|list)[1:] %}
{% set itemsize = operands.source.itemsize %}
{% set held = [primitive.longest // (group * lanes), batch, tail_batch // lanes]|max %}
{% set each_held = '_Pragma("unroll") for (int k = 0; k < %d; k++) if (k * %d < count)' % (held, lanes) %}
{% set radix = 8 %}
{# Of lane `i` of held vector `k`, in a row that is taken by elements. Past the end it is the final one again. #}
{% macro element_offset(i) -%}
min(k * {{ lanes }} + {{ i }}, count - 1) * step
{%- endmacro %}
{% macro gathered(name) -%}
(float{{ lanes }})({% for i in range(lanes) %}load_{{ name }}({{ name }} + {{ element_offset(i) }}){{ ", " if not loop.last }}{% endfor %})
{%- endmacro %}
{# Combines `caller()` of each held vector over the row, and declares the result in each of its work-items. #}
{% macro over_row(result, combine, identity) %}
    float {{ result }} = {{ identity }};
    {{ each_held }} {
        const float{{ lanes }} terms = {{ caller() }};
{% for i in range(lanes) %}
        {{ "if (k * %d + %d < count) " % (lanes, i) if i }}{{ result }} = {{ combine }}({{ result }}, terms.s{{ i }});
{% endfor %}
    }
    local float {{ result }}_slots[{{ group }}];
    {{ result }}_slots[get_local_id(0)] = {{ result }};
    for (uint width = p.axis[0].extent; width > 1;) {
        const uint gap = max(width / {{ radix }}, 1u);
        barrier(CLK_LOCAL_MEM_FENCE);
        if (item < gap) {
            _Pragma("unroll") for (uint k = 1; k < {{ radix }}; k++)
                if (k * gap < width) {{ result }} = {{ combine }}({{ result }}, {{ result }}_slots[get_local_id(0) + k * gap]);
            {{ result }}_slots[get_local_id(0)] = {{ result }};
        }
        width = gap;
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    {{ result }} = {{ result }}_slots[get_local_id(0) - item];
{% endmacro %}
{# Declares the `results` of held vector `k`. `caller(name)` gives another input's vector. #}
{% macro results() %}
{% set values = {"x": "held[k]", "center": "(float%d)middle" % lanes, "spread": "(float%d)factor" % lanes} %}
{% for name in inputs[1:] %}
{% do values.update({name: caller(name)}) %}
{% endfor %}
            const float{{ lanes }} results = {{ "held[k] * factor" if traits.scales_terms else result.call(lanes, **values) }};
{% endmacro %}
{{ c.plan() }}
{% for n in ("", lanes) %}
{{ c.loaders_and_storer(n) }}
{% endfor %}
{{ combine.define("") }}
{{ center.define("") }}
{{ term.define(lanes) }}
{{ spread.define("") }}
{{ result.define(lanes) }}
float add(float a, float b) { return a + b; }

{{ c.signature() }} {
{{ c.locate() }}
{{ c.read_parameters() }}
    const bool in_vectors = p.body.end > 0;
    const int width = in_vectors ? {{ lanes }} : 1, loads = in_vectors ? p.body.end : p.depth;
    // The work-item's elements, and the bytes from one of its loads to the next.
    const int count = get_global_id(0) < p.items ? ((loads + p.axis[0].extent - 1 - item) >> p.axis[0].shift) * width : 0;
    const uint step = p.axis[0].extent * width * {{ itemsize }};
{% for name in operands %}
    {{ name }} += item * width * {{ itemsize }};
{% endfor %}
    float{{ lanes }} held[{{ held }}];
    if (in_vectors) {
        // Past the end the final vector is read again, so that the loads need no branch.
        if (count > 0) _Pragma("unroll") for (int k = 0; k < {{ held }}; k++)
            held[k] = load{{ lanes }}_source(source + min(k, count / {{ lanes }} - 1) * step);
    } else {
        {{ each_held }} held[k] = {{ gathered("source") }};
    }
{% if traits.centers %}
{% call over_row("combined", "combine", identity) %}held[k]{% endcall %}
    const float middle = {{ center.call("", combined="combined") }};
{% endif %}
{% call over_row("total", "add", "0.0f") %}{{ "held[k] = " if traits.scales_terms }}{{ term.call(lanes, x="held[k]", center="(float%d)middle" % lanes) }}{% endcall %}
    const float factor = {{ spread.call("", total="total") }};
    if (in_vectors) {
        {{ each_held }} {
{% call(name) results() %}load{{ lanes }}_{{ name }}({{ name }} + k * step){% endcall %}
            store{{ lanes }}(output + k * step, results);
        }
    } else {
        {{ each_held }} {
{% call(name) results() %}{{ gathered(name) }}{% endcall %}
{% for i in range(lanes) %}
            {{ "if (k * %d + %d < count) " % (lanes, i) if i }}store(output + (k * {{ lanes }} + {{ i }}) * step, results.s{{ i }});
{% endfor %}
        }
    }
}
