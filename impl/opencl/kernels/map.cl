{# A formula of one element of each input. A batch is loaded whole before any of it is stored. #}
{% import "common.cl" as c with context %}
{% import "quick_functions.cl" as quick with context %}
{% set is_narrow = operands.input0.dtype in ("f16", "bf16") %}
{% set is_quick = gpu and dialect.fuses and (traits.name == "pow" or traits.name in ("sin", "cos") and is_narrow) %}
{% set names = operands|list %}
{% set inputs = names[1:] %}
{% set tensors = names[:names|length - traits.scalar_inputs] %}
{% macro set_all(name, count) %}{% for k in range(count) %}{{ name }}_values[{{ k }}] = {% endfor %}{% endmacro %}
{% macro looked_up(codes, n) -%}
(int{{ n }})({% for i in range(n or 1) %}table[{{ codes }}{{ ".s%d" % i if n }} & 0xFF]{{ ", " if not loop.last }}{% endfor %})
{%- endmacro %}
{{ c.plan() }}
{% for n in ("", lanes) %}
{% for name in inputs %}
{{ c.loader(name, n) }}
{% endfor %}
{{ c.storer(n) }}
{{ formula.define(n) if not is_quick }}
{% endfor %}
{{ quick.define(traits.name) if is_quick }}
{{ c.signature() }} {
{{ c.read_parameters() }}
{% if by_table %}
    local uchar table[256];
    for (uint code = get_local_id(0); code < 256; code += {{ group }})
        table[code] = {{ formula.call("", input0="(int)as_%s((uchar)code)" % operands.input0.stored) }};
    barrier(CLK_LOCAL_MEM_FENCE);
{% endif %}
{% if not dense %}
    if (get_global_id(0) >= p.items) return;
{% endif %}
{# Of scalars alone comes one element. #}
{% if traits.scalar_inputs == inputs|length %}
{% set values = {} %}
{% for name in inputs %}
{% do values.update({name: "load_%s(%s + p.offset.%s)" % (name, name, name)}) %}
{% endfor %}
    store(output + p.offset.output, {{ formula.call("", **values) }});
{% else %}
{{ c.locate(tensors, traits.one_row) }}
{% for share, n, count in (("body", lanes, batch), ("tail", "", tail_batch)) if n or not dense %}
    {
{{ c.span(share) }}
        {{ c.walk(count) }} {
{{ c.clamp(count) }}
{% for name in inputs %}
            {{ operands[name].register }}{{ n }} {{ name }}_values[{{ count }}];
{% if name not in tensors %}
            {{ set_all(name, count) }}load_{{ name }}({{ name }} + p.offset.{{ name }});
{% else %}
{% if inputs|length > 1 and broadcasts %}
            if (p.stride[0].{{ name }} == 0) {{ set_all(name, count) }}load_{{ name }}({{ name }});
            else
{% endif %}
            {
{% for k in range(count) %}
                {{ name }}_values[{{ k }}] = {{ c.load(name, c.clamped(k), n) }};
{% endfor %}
            }
{% endif %}
{% endfor %}
{% for k in range(count) %}
{% set values = {} %}
{% for name in inputs %}
{% do values.update({name: "%s_values[%d]" % (name, k)}) %}
{% endfor %}
            {{ c.if_inside(k) }}store{{ n }}({{ c.address("output", c.position(k), n) }}, {{ looked_up(values.input0, n) if by_table else formula.call(n, **values) }});
{% endfor %}
        }
    }
{% endfor %}
{% endif %}
}
