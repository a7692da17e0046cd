{# What every kernel shares. Functions that exist at two widths end in their lane count, or in nothing for scalars. #}
{% macro plan() %}
// The body counts vectors and the tail elements. A CPU's work-item takes a run of them, a GPU's every team-th.
typedef struct { long end, run; } Share;
typedef struct { uint extent, magic, shift; } Axis;

// Axis 0 is the columns, and its extent is the team of work-items that share a row.
// The outermost axis takes what is left of a work-item's number, so its extent is not given.
typedef struct {
    long offset[{{ operands|length }}];
    struct { long of[{{ operands|length }}]; } stride[{{ max_axes }}];  // rusticl 22.3 gets the size of an array of arrays wrong
    long depth_stride[{{ operands|length }}];
    long depth;
    Share body, tail;
    long tail_begin;
    long ints[4];
    float floats[4];
    Axis axis[{{ max_axes }}];
    uint outermost, items, unused;
} Plan;

// Divides by multiplying, and returns the remainder.
uint peel(uint *rest, Axis axis) {
    uint quotient = ((uint)((ulong)*rest * axis.magic >> 32) + *rest) >> axis.shift;
    uint remainder = *rest - quotient * axis.extent;
    *rest = quotient;
    return remainder;
}
{% endmacro %}

{% macro signature(outputs=(0,)) %}
kernel void {{ primitive }}(
{% for x in operands %}
    global {{ "" if loop.index0 in outputs else "const " }}char *restrict x{{ loop.index0 }},
{% endfor %}
    const Plan p)
{%- endmacro %}

{# Moves every operand to this work-item's row. #}
{% macro locate(operand_count=operands|length, one_row=false) %}
    uint rest = get_global_id(0);
    const uint member = peel(&rest, p.axis[0]);
{% for i in range(operand_count) %}
    x{{ i }} += p.offset[{{ i }}];
{% endfor %}
{% if not one_row %}
{% if gpu %}
    #pragma unroll
    for (uint a = 1; a < {{ max_axes }}; a++) {
{% else %}
    for (uint a = 1;; a++) {
{% endif %}
        const bool outermost = a == p.outermost;
        const long index = outermost ? rest : peel(&rest, p.axis[a]);
{% for i in range(operand_count) %}
        x{{ i }} += index * p.stride[a].of[{{ i }}];
{% endfor %}
        if (outermost) break;
    }
{% endif %}
{% endmacro %}

{% macro span(share, index="long") %}
{% set begin = "(%s)p.tail_begin + " % index if share == "tail" and primitive != "top_k" else "" %}
{% if gpu %}
        const {{ index }} {{ "x" if one_turn else "first" }} = {{ begin }}member, last = p.{{ share }}.end, step = p.axis[0].extent;
{% else %}
        const {{ index }} first = {{ begin }}member * p.{{ share }}.run, last = min(first + p.{{ share }}.run, p.{{ share }}.end);
{% endif %}
{% endmacro %}

{# A work-item's loop over its span, `count` positions at a time. On a GPU it usually has one turn, and
   unrolling it would only cost registers; for some primitives the plan sees to it that there is no second. #}
{% macro walk(count=1, index="long") -%}
{% if one_turn -%}
if (x < last)
{%- else -%}
{{ '_Pragma("unroll 1") ' if gpu }}for ({{ index }} x = first; x < last; {{ "x++" if not gpu else "x += step" if count == 1 else "x += %d * step" % count }})
{%- endif %}
{%- endmacro %}

{% macro position(k) -%}
{{ "(x + %d * step)" % k if k else "x" }}
{%- endmacro %}

{# Declares where a batch of loads is to read. Past the end it is the final position again, which needs no branch. #}
{% macro clamp(count, index="long") %}
{% if count > 1 %}
            const {{ index }} final = last - 1{% for k in range(1, count) %}, at{{ k }} = min(x + {{ k }} * step, final){% endfor %};
{% endif %}
{% endmacro %}

{% macro clamped(k) -%}
{{ "at%d" % k if k else "x" }}
{%- endmacro %}

{% macro if_inside(k) -%}
{{ "if (x + %d * step < last) " % k if k else "" }}
{%- endmacro %}

{# So many elements or bytes to a position; nothing if it is one. #}
{% macro times(factor) -%}
{{ " * %d" % factor if factor > 1 }}
{%- endmacro %}

{% macro loader(i, n) %}
{% set x = operands[i] %}
{{ x.register }}{{ n }} load{{ i }}_{{ n }}(global const char *at) {
{% if x.dtype == "f16" and n and gpu %}
    const ushort{{ n }} bits = *(global const ushort{{ n }} *)at;
    return vload_half{{ n }}(0, (const half *)&bits);
{% elif x.dtype == "f16" and n %}
    // PoCL 3.1 crashes on vload_half{{ n }} from an address that is aligned only to one element.
    const ushort{{ n }} bits = vload{{ n }}(0, (global const ushort *)at);
    return vload_half{{ n }}(0, (const half *)&bits);
{% elif x.dtype == "f16" %}
    return vload_half{{ n }}(0, (global const half *)at);
{% elif n and not gpu %}
    return convert_{{ x.register }}{{ n }}(vload{{ n }}(0, (global const {{ x.stored }} *)at));
{% else %}
    return convert_{{ x.register }}{{ n }}(*(global const {{ x.stored }}{{ n }} *)at);
{% endif %}
}
{% endmacro %}

{# Floats are rounded, and integers wrap. #}
{% macro storer(n) %}
{% set x, mode = operands[0], "_rte" if rounds else "" %}
void store{{ n }}(global char *at, {{ x.register }}{{ n }} value) {
{% if x.dtype == "f16" and n and gpu %}
    ushort{{ n }} bits;
    vstore_half{{ n }}{{ mode }}(value, 0, (half *)&bits);
    *(global ushort{{ n }} *)at = bits;
{% elif x.dtype == "f16" %}
    vstore_half{{ n }}{{ mode }}(value, 0, (global half *)at);
{% elif n and not gpu %}
    vstore{{ n }}(convert_{{ x.stored }}{{ n }}(value), 0, (global {{ x.stored }} *)at);
{% else %}
    *(global {{ x.stored }}{{ n }} *)at = convert_{{ x.stored }}{{ n }}(value);
{% endif %}
}
{% endmacro %}

{# The nearest integer, ties to even: adding 1.5 * 2^23 leaves it in the low bits. #}
{% macro nearest(value, n) -%}
(as_int{{ n }}({{ value }} + 12582912.0f) - 0x4B400000)
{%- endmacro %}

{% macro quantizer(n) %}
{% set low, high = operands[0].limits %}
int{{ n }} quantize{{ n }}(float{{ n }} steps, int zero_point) {
    const float low = {{ low }} - zero_point, high = {{ high }} - zero_point;
    steps = steps == steps ? steps : 0.0f;
    steps = steps < low ? low : steps;
    steps = steps > high ? high : steps;
    return {{ nearest("steps", n) }} + zero_point;
}
{% endmacro %}

{# Greatest for NaN, then for the greatest value (the least if flip is all ones), then for the first position. #}
{% macro ordering(n) %}
long{{ n }} key{{ n }}({{ operands[1].register }}{{ n }} value, uint{{ n }} position, int flip) {
{% if operands[1].register == "float" %}
    const int{{ n }} bits = as_int{{ n }}(value), size = bits & 0x7FFFFFFF;
    const int{{ n }} order = size > 0x7F800000 ? INT_MAX : (bits < 0 ? -size : size) ^ flip;
{% else %}
    const int{{ n }} order = value ^ flip;
{% endif %}
    return convert_long{{ n }}(order) << 32 | convert_long{{ n }}(~position);
}
{% endmacro %}

{# Leaves the team's combined value with its first member. #}
{% macro team_reduction(value, combine) %}
    shared[get_local_id(0)] = {{ value }};
    for (uint gap = p.axis[0].extent >> 1; gap > 0; gap >>= 1) {
        barrier(CLK_LOCAL_MEM_FENCE);
        if (member < gap)
            shared[get_local_id(0)] = {{ combine }}(shared[get_local_id(0)], shared[get_local_id(0) + gap]);
    }
{% endmacro %}

{# The addend and the activation of a float product. NaN passes both comparisons by. #}
{% macro finish_product(addend) %}
{% if operands|length > 3 %}
        total += *(global const float *)({{ addend }});
        total = total < p.floats[0] ? p.floats[0] : total;
        total = total > p.floats[1] ? p.floats[1] : total;
{% endif %}
{% endmacro %}
