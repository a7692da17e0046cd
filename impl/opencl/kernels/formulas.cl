{# The body of each element-wise formula, for operands a, b, c, d of n lanes. #}
{% import "common.cl" as common with context %}

{% macro cast(n) %}
{% set target, source = operands %}
{% set kind = "float" if source.quantized else source.register %}
{% if source.quantized %}
    const float{{ n }} x = convert_float{{ n }}(a - ints.s1) * floats.s1;
{% elif source.dtype == "bool" %}
    const int{{ n }} x = (a != 0) & 1;
{% else %}
    const {{ kind }}{{ n }} x = a;
{% endif %}
{% if target.dtype == "bool" %}
    return (x != 0) & 1;
{% elif target.register == "float" %}
    return convert_float{{ n }}{{ "_rte" if kind != "float" and source.size == 4 }}(x);
{% elif target.quantized %}
    return quantize{{ n }}(convert_float{{ n }}(x) * floats.s0, ints.s0);
{% elif kind == "float" and target.size < 4 %}
{% set low = target.limits[0] %}
    const float{{ n }} raised = x > {{ low }}.0f ? x : {{ "(x == x ? %d.0f : (float%s)0.0f)" % (low, n) if low and not source.quantized else "%d.0f" % low }};
    return convert_int{{ n }}_rtz(raised > {{ target.limits[1] }}.0f ? {{ target.limits[1] }}.0f : raised);
{% elif kind == "float" %}
    // PoCL 3.0 does not turn NaN into 0 by itself.
    return convert_{{ target.stored }}{{ n }}_sat(x == x ? x : 0.0f);
{% elif target.limits[0] <= source.limits[0] and source.limits[1] <= target.limits[1] %}
    return convert_{{ target.register }}{{ n }}(x);
{% else %}
    return convert_{{ target.register }}{{ n }}(convert_{{ target.stored }}{{ n }}_sat(x));
{% endif %}
{% endmacro %}

{% macro wrap(n) %}
    return as_{{ operands[0].register }}{{ n }}(a);
{% endmacro %}

{% macro scale(n) %}
    return convert_float{{ n }}(a) * b * floats.s0;
{% endmacro %}

{% macro neg(n) %}
{% if operands[0].register == "float" %}
    return as_float{{ n }}(as_uint{{ n }}(a) ^ 0x80000000);
{% else %}
    return as_int{{ n }}(0u - as_uint{{ n }}(a));
{% endif %}
{% endmacro %}

{% macro prelu(n) %}
{% if operands[0].quantized %}
    const float{{ n }} x = convert_float{{ n }}(a - ints.s1), alpha = convert_float{{ n }}(b - ints.s2);
    return quantize{{ n }}(x >= 0.0f ? x * floats.s0 : x * alpha * floats.s1, ints.s0);
{% else %}
    return a >= 0.0f ? a : a * b;
{% endif %}
{% endmacro %}

{% macro div(n) %}
    return a / b;
{% endmacro %}

{# Oclgrind 21.10 gets the min of a vector and a scalar wrong, so the 1 is a vector. #}
{% macro logical_and(n) %}
    return min(min(a, b), (int{{ n }})1);
{% endmacro %}

{% macro logical_or(n) %}
    return min(a | b, (int{{ n }})1);
{% endmacro %}

{% macro logical_not(n) %}
    return (a == 0) & 1;
{% endmacro %}

{% macro one_hot(n) %}
    return a == b ? c : d;
{% endmacro %}

{% macro unordered(n) %}
    return (a >= b) & 1;
{% endmacro %}

{% macro norm_factor(n) %}
    return b / sqrt(a + floats.s0);
{% endmacro %}

{% macro normalize(n) %}
    return (a - b) * c + d;
{% endmacro %}

{% macro row_scale(n) %}
    return a == 0.0f ? 1.0f : a / 127.0f;
{% endmacro %}

{% macro quantize(n) %}
    return {{ common.nearest("a / b", n) }};
{% endmacro %}

{% macro rescale(n) %}
    float{{ n }} x = convert_float{{ n }}(a) * (b * floats.s2) + c;
    x = x < floats.s0 ? floats.s0 : x;
    return x > floats.s1 ? floats.s1 : x;
{% endmacro %}
