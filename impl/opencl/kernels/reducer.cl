{# A formula of lowering.reducing, in the three parts that every reduction has: term, combine and finish. #}
{% import "common.cl" as c with context %}
{% set target, source = operands[:2] %}
{% set extra = operands[2].register if operands|length > 2 else "" %}
{# Sums and products of s32 wrap, which only unsigned arithmetic promises. #}
{% set total = "uint" if accumulator == "int" and target.dtype == "s32" and formula in ("sum", "prod") else accumulator %}
{% set least = {"float": "-INFINITY", "int": "INT_MIN", "long": "LONG_MIN"}[accumulator] %}
{% set greatest = {"float": "INFINITY", "int": "INT_MAX", "long": "LONG_MAX"}[accumulator] %}
{# Taking an element twice changes none of these. #}
{% set idempotent = formula in ("min", "max", "absmax", "arg") %}
{% set identity = {"prod": "1", "min": greatest, "max": least, "arg": least}.get(formula, "0") %}

{% macro parts(n, finishes) %}
{{ c.loader(1, n) }}
{% if formula == "arg" %}
{{ c.ordering(n) }}
{% endif %}
{{ total }}{{ n }} combine{{ n }}({{ total }}{{ n }} a, {{ total }}{{ n }} b) {
{% if formula in ("sum", "deviation") %}
    return a + b;
{% elif formula == "prod" %}
    return a * b;
{% else %}
    return b {{ "<" if formula == "min" else ">" }} a{{ " || b != b" if total == "float" and formula != "absmax" }} ? b : a;
{% endif %}
}

{{ total }}{{ n }} term{{ n }}(global const char *at{{ ", %s%s extra" % (extra, n) if extra }}{{ ", uint%s position, int2 ints" % n if formula == "arg" }}) {
    const {{ source.register }}{{ n }} x = load1_{{ n }}(at);
{% if formula == "absmax" %}
    return fabs(x);
{% elif formula == "deviation" %}
    return (x - extra) * (x - extra);
{% elif formula == "arg" %}
    return key{{ n }}(x, position * (uint)ints.s1 + as_uint{{ n }}(extra), ints.s0);
{% elif total == "uint" %}
    return as_uint{{ n }}(x);
{% else %}
    return x;
{% endif %}
}

{% if finishes %}
{{ c.storer(n) }}
{% if target.quantized %}
{{ c.quantizer(n) }}
{% endif %}
void finish{{ n }}(global char *at, {{ total }}{{ n }} total, int zero_point, long bias, float factor) {
{% if target.quantized %}
    store{{ n }}(at, quantize{{ n }}(convert_float{{ n }}(total - ({{ total }})bias) * factor, zero_point));
{% elif target.register == "float" %}
    store{{ n }}(at, total * factor);
{% elif total == "long" and target.dtype == "s32" %}
    store{{ n }}(at, convert_int{{ n }}(~total & 0x7FFFFFFF));
{% elif total == "uint" %}
    store{{ n }}(at, as_int{{ n }}(total));
{% else %}
    store{{ n }}(at, convert_{{ target.register }}{{ n }}(total));
{% endif %}
}
{% endif %}
{% endmacro %}

{% macro term(n, at, value, position) -%}
term{{ n }}({{ at }}{{ ", " ~ value if extra }}{{ ", %s, (int2)((int)p.ints[0], (int)p.ints[1])" % position if formula == "arg" }})
{%- endmacro %}

{% macro finish(n, at, value) -%}
finish{{ n }}({{ at }}, {{ value }}, p.ints[0], p.ints[1], p.floats[0]);
{%- endmacro %}
