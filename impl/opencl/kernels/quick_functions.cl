{# For a GPU, where the built-in functions take longer than an element takes to load and store. These are as accurate as
   they must be, and shorter: `sin` and `cos` because their arguments have at most 11 significant bits. The polynomials are
   minimax fits. Each function is `quick` where its arguments are `usual`. #}
{% set is_f32 = operands.input0.dtype == "f32" %}
{% set is_f16 = operands.input0.dtype == "f16" %}
{% macro polynomial(x, coefficients) -%}
{% for _ in coefficients[1:] %}fma({% endfor %}{{ coefficients[0] }}f{% for c in coefficients[1:] %}, {{ x }}, {{ c }}f){% endfor %}
{%- endmacro %}

{% macro periodic(name) %}
bool usual(float x) { return {{ "true" if is_f16 else "fabs(x) < 65536.0f" }}; }

float quick(float x) {
    // x is `turns` times pi, which is a root, plus `rest`. Each turn changes the sign.
{% if name == "sin" %}
    const float rounded = fma(x, M_1_PI_F, ROUNDER), turns = rounded - ROUNDER;
{% else %}
    const float rounded = fma(x, M_1_PI_F, 0.5f) + ROUNDER, turns = rounded - ROUNDER - 0.5f;
{% endif %}
    const float rest = fma(turns, 8.742278e-8f, fma(turns, -M_PI_F, x)), square = rest * rest;
    const float sine = fma(rest * square, {{ polynomial("square", (2.60497882e-6, -1.98092588e-4, 8.33306182e-3, -0.166666597)) }}, rest);
    return as_float(as_uint(sine) ^ as_uint(rounded) << 31);
}
{% endmacro %}

{% macro power() %}
{# The logarithm's error is multiplied by y. #}
bool usual(float x, float y) { return fabs(x) >= FLT_MIN && fabs(x) <= FLT_MAX && fabs(y) < {{ 32 if is_f32 else 65536 }}.0f; }

float quick(float x, float y) {
    // Without its sign, x is 2^e * (1 + f), with 1 + f between the root of a half and that of two.
    const int bits = as_int(fabs(x)), exponent_bits = (bits - as_int(M_SQRT1_2_F)) & ~0x7FFFFF;
    const float e = (float)exponent_bits * 0x1p-23f, f = as_float(bits - exponent_bits) - 1.0f;
    // Its logarithm is `high + low`. In 16 bits, the first two terms of the series are exact.
    const float square = f * f, leading = fma(square, -0.5f, f), high = fma(leading, M_LOG2E_F, e);
    float lost = fma(leading, 1.92596299e-8f, fma(leading, M_LOG2E_F, e - high));
{% if is_f32 %}
    lost = fma(fma(f * -0.5f, f, f - leading), M_LOG2E_F, lost);
{% endif %}
    const float low = fma(square * f, {{ polynomial("f", (0.0973329768, -0.168444067, 0.17151016, -0.178974837, 0.205144748, -0.240468353, 0.28856957, -0.360673904, 0.480898052)) }}, lost);
{% if is_f32 %}
    const float product = fmin(fma(y, high, y * low), 0x1.fffffep6f);  // rounded up to 128, it would overflow too soon
{% else %}
    const float product = fma(y, high, y * low);
{% endif %}
    const float rest = fma(y, low, fma(y, high, -product));
{% if is_f16 and dialect.ptx %}
    float result;  // a subnormal one would round to zero anyway
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(product));
{% else %}
    float result = exp2(product);
{% endif %}
    result *= fma(rest, M_LN2_F, 1.0f);
    const float rounded = y + ROUNDER;
    const float of_negative = rounded - ROUNDER == y ? as_float(as_uint(result) | as_uint(rounded) << 31) : NAN;
    return x < 0.0f ? of_negative : result;
}
{% endmacro %}

{# The formula of a map, for a scalar and for a vector. #}
{% macro define(name) %}
{% set inputs = ("x", "y") if name == "pow" else ("x",) %}
{% macro lane(i) %}{% for input in inputs %}{{ input }}.s{{ i }}{{ ", " if not loop.last }}{% endfor %}{% endmacro %}
{% macro declared(n) %}{% for input in inputs %}float{{ n }} {{ input }}{{ ", " if not loop.last }}{% endfor %}{% endmacro %}
#define ROUNDER 0x1.8p23f  // adding it leaves the nearest integer in the low bits
{{ power() if name == "pow" else periodic(name) }}
__attribute__((noinline)) float built_in({{ declared("") }}) { return {{ name }}({{ inputs|join(", ") }}); }

float formula({{ declared("") }}) {
    return usual({{ inputs|join(", ") }}) ? quick({{ inputs|join(", ") }}) : built_in({{ inputs|join(", ") }});
}

float{{ lanes }} formula{{ lanes }}({{ declared(lanes) }}) {
    return (float{{ lanes }})({% for i in range(lanes) %}formula({{ lane(i) }}){{ ", " if not loop.last }}{% endfor %});
}
{% endmacro %}
