{% import "common.cl" as c with context %}
{% import "formulas.cl" as formulas with context %}
{% set inputs = range(1, operands|length) %}
{% set tensors = 3 if formula == "one_hot" else operands|length %}{# The other operands are scalars. #}
{{ c.plan() }}
{% for n in ("", lanes) %}
{% for i in inputs %}
{{ c.loader(i, n) }}
{% endfor %}
{{ c.storer(n) }}
{% if operands[0].quantized %}
{{ c.quantizer(n) }}
{% endif %}
{{ operands[0].register }}{{ n }} formula{{ n }}(
    {%- for i in inputs %}{{ operands[i].register }}{{ n }} {{ " abcd"[i] }}, {% endfor %}int4 ints, float4 floats) {
{{ formulas[formula](n) -}}
}

{% endfor %}
{{ c.signature() }} {
    if (get_global_id(0) >= p.items) return;
{{ c.locate(tensors, one_row=formula in ("row_scale", "unordered")) }}
    const int4 ints = (int4)((int)p.ints[0], (int)p.ints[1], (int)p.ints[2], (int)p.ints[3]);
    const float4 floats = (float4)(p.floats[0], p.floats[1], p.floats[2], p.floats[3]);
{% for share, n, count in (("body", lanes, batch), ("tail", "", tail_batch)) %}
    {
{{ c.span(share) }}
        {{ c.walk(count) }} {
{{ c.clamp(count) }}
{% for i in inputs %}
            {{ operands[i].register }}{{ n }} v{{ i }}[{{ count }}];
{% set every %}{% for k in range(count) %}v{{ i }}[{{ k }}] = {% endfor %}{% endset %}
{% if i >= tensors %}
            {{ every }}load{{ i }}_(x{{ i }} + p.offset[{{ i }}]);
{% else %}
{% if inputs|length > 1 %}
            if (p.stride[0].of[{{ i }}] == 0) {{ every }}load{{ i }}_(x{{ i }});
            else
{% endif %}
            {
{% for k in range(count) %}
                v{{ i }}[{{ k }}] = load{{ i }}_{{ n }}(x{{ i }} + {{ c.clamped(k) }}{{ c.times((n or 1) * operands[i].size) }});
{% endfor %}
            }
{% endif %}
{% endfor %}
{% for k in range(count) %}
            {{ c.if_inside(k) }}store{{ n }}(x0 + {{ c.position(k) }}{{ c.times((n or 1) * operands[0].size) }},
                formula{{ n }}({% for i in inputs %}v{{ i }}[{{ k }}], {% endfor %}ints, floats));
{% endfor %}
        }
    }
{% endfor %}
}
