{# What every kernel shares. A row has a body of whole vectors and a tail of scalars. Functions exist for both, and
   `n` ends their names and types: the number of lanes, or nothing. An index is a `long`, which becomes `int` on a device
   without 64-bit integers. #}
{% set position_type = "uint" if dense else "long" %}
{# The work-items that join their results for a row, which are a power of two, and its exponent. #}
{% set sharers, sharers_shift = (row_items, row_items.bit_length() - 1) if row_items else ("p.axis[0].extent", "p.axis[0].shift") %}
{% macro plan() %}
// The body counts vectors and the tail elements. On a CPU, each work-item of a row takes one run of them.
// On a GPU, they take them alternately.
typedef struct { long end, run; } Share;
typedef struct { uint extent, magic, shift; } Axis;
typedef struct { long {{ operands|join(", ") }}; } Bytes;  // not an array: rusticl 22.3 gets the size of an array of arrays wrong

// Axis 0 is the columns, and its extent is the number of work-items that share a row.
// The outermost axis takes what is left of a work-item's number, so its extent is not given.
{# Where work-items share columns, as in sharers.cl, a work-group takes 2^columns_shift of them. #}
{# Each cache line of it that is read costs a small layer 0.1 us, so what all kernels read comes first. #}
typedef struct {
    Share body;
{% if parameters %}
    struct {
{% for name, type in parameters.items() %}
        {{ type }} {{ name }};
{% endfor %}
{% if parameters_are_padded %}
        int padding;
{% endif %}
    } parameter;
{% endif %}
    Share tail;
    long tail_begin, depth;
    Bytes offset, depth_stride;
    uint outermost, items, columns_shift;
    Axis axis[{{ max_axes }}];
    Bytes stride[{{ max_axes }}];
} Plan;
{% if not dialect.large_arguments %}
#define p plan[0]
{% endif %}
{% if dialect.ptx %}

// The driver's functions would wait for an offset from memory, which is always 0.
uint group_number(void) {
    uint number;
    asm("mov.u32 %0, %%ctaid.x;" : "=r"(number));
    return number;
}
#define get_group_id(axis) group_number()
#define get_global_id(axis) (group_number() * (uint)get_local_size(0) + (uint)get_local_id(0))
{% endif %}

// Divides by multiplying, and returns the remainder.
uint peel(uint *rest, Axis axis) {
    uint quotient = ({{ "(uint)((ulong)*rest * axis.magic >> 32)" if dialect.int64 else "mul_hi(*rest, axis.magic)" }} + *rest) >> axis.shift;
    uint remainder = *rest - quotient * axis.extent;
    *rest = quotient;
    return remainder;
}
{% endmacro %}

{% macro signature() %}
{% if declares_group %}
__attribute__((reqd_work_group_size({{ group }}, 1, 1)))
{% endif %}
kernel void {{ entry }}(
{% for name, operand in operands.items() %}
    global {{ "" if operand.is_written else "const " }}char *restrict {{ name }},
{% endfor %}
    {{ "const Plan p" if dialect.large_arguments else "global const Plan *restrict plan" }})
{%- endmacro %}

{# Word i of a table of 64-bit indices, or its low half. #}
{% macro word(table, i) -%}
{{ table }}[{{ i if dialect.int64 else 2 * i }}]
{%- endmacro %}

{# For the calls of printed functions. #}
{% macro read_parameters() %}
{% for name, type in parameters.items() %}
    const {{ type }} {{ name }}_parameter = p.parameter.{{ name }};
{% endfor %}
{% endmacro %}

{# Moves these operands along each axis from `first` on, by the index that `rest` holds for it. #}
{% macro follow_axes(names, first) %}
{% if flat %}
{% for name in names %}
    {{ name }} += (long)rest * p.stride[{{ first }}].{{ name }};
{% endfor %}
{% else %}
{% if gpu %}
    #pragma unroll
    for (uint a = {{ first }}; a < {{ max_axes }}; a++) {
{% else %}
    for (uint a = {{ first }};; a++) {
{% endif %}
        const bool outermost = a == p.outermost;
        const long index = outermost ? rest : peel(&rest, p.axis[a]);
{% for name in names %}
        {{ name }} += index * p.stride[a].{{ name }};
{% endfor %}
        if (outermost) break;
    }
{% endif %}
{% endmacro %}

{# Moves these operands to the work-item's row, and declares `item`: its number among those that share the row.
   Where they join their results in a tree, they are a power of two. With `one_row`, `rest` is left as the row's number. #}
{% macro locate(names=operands, one_row=false, number="get_global_id(0)", in_tree=false) %}
{% if dense %}
    const uint item = {{ number }};
{% else %}
    uint rest = {{ number }};
{% if in_tree %}
    const uint item = rest & ({{ sharers }} - 1);
    rest >>= {{ sharers_shift }};
{% else %}
    const uint item = peel(&rest, p.axis[0]);
{% endif %}
{% for name in names %}
    {{ name }} += p.offset.{{ name }};
{% endfor %}
{% if not one_row %}
{{ follow_axes(names, 1) }}
{% endif %}
{% endif %}
{% endmacro %}

{# Moves the operands to the work-group's matrix of the batch. Declares the corner `y`, `x` of its tile of outputs,
   and how many `rows` and `columns` of that lie in the matrix. #}
{% macro locate_tile(width, height=none) %}
{% set height = height or width %}
    uint rest = get_group_id(0);
    const long x = peel(&rest, p.axis[0]) * {{ width }}L;
    const long y = {{ "rest" if flat else "(p.outermost > 1 ? peel(&rest, p.axis[1]) : rest)" }} * {{ height }}L;
    const int rows = min(p.parameter.rows - y, {{ height }}L), columns = min(p.parameter.columns - x, {{ width }}L);
{% for name in operands %}
    {{ name }} += p.offset.{{ name }};
{% endfor %}
{% if not flat %}
    if (p.outermost > 1) {
{{ follow_axes(operands, 2) }}
    }
{% endif %}
{% endmacro %}

{# Declares the work-item's part of the body or of the tail. #}
{% macro span(share, index=position_type, has_body=true) %}
{% set begin = "(%s)p.tail_begin + " % index if share == "tail" and has_body else "" %}
{% if gpu %}
        const {{ index }} {{ "x" if single_iteration else "first" }} = {{ begin }}item, last = p.{{ share }}.end, step = p.axis[0].extent;
{% else %}
        const {{ index }} first = {{ begin }}item * p.{{ share }}.run, last = min(first + p.{{ share }}.run, p.{{ share }}.end);
{% endif %}
{% endmacro %}

{# A loop of `x` over that span, in batches of `count` positions. On a GPU it seldom has a second iteration, so
   unrolling it would only cost registers. #}
{% macro walk(count=1, index="long") -%}
{% if single_iteration -%}
if (x < last)
{%- elif gpu -%}
_Pragma("unroll 1") for ({{ index }} x = first; x < last; x += step{{ times(count) }})
{%- else -%}
for ({{ index }} x = first; x < last; x++)
{%- endif %}
{%- endmacro %}

{# Position k of a batch. #}
{% macro position(k) -%}
{{ "(x + %d * step)" % k if k else "x" }}
{%- endmacro %}

{% macro if_inside(k) -%}
{{ "if (x + %d * step < last) " % k if k else "" }}
{%- endmacro %}

{# Declares each `clamped` position of a batch. Past the end it is the final one again, so loads need no branch. #}
{% macro clamp(count, index=position_type) %}
{% if count > 1 %}
            const {{ index }} final = last - 1{% for k in range(1, count) %}, at{{ k }} = min(x + {{ k }} * step, final){% endfor %};
{% endif %}
{% endmacro %}

{% macro clamped(k) -%}
{{ "at%d" % k if k else "x" }}
{%- endmacro %}

{% macro times(factor) -%}
{{ " * %d" % factor if factor > 1 }}
{%- endmacro %}

{# Of an operand's vector or scalar at a position in the row. #}
{% macro address(name, x, n) -%}
{{ name }} + {{ x }}{{ times((n or 1) * operands[name].itemsize) }}
{%- endmacro %}

{# The stored bits at `at`. Only a GPU's vectors are aligned. #}
{% macro stored_value(operand, n) -%}
{% if n and not gpu -%}
vload{{ n }}(0, (global const {{ operand.stored }} *)at)
{%- else -%}
*(global const {{ operand.stored }}{{ n }} *)at
{%- endif %}
{%- endmacro %}

{# Returns `stored` in the operand's register type. #}
{% macro widening(operand, n) %}
{% if operand.dtype == "f16" %}
    return vload_half{{ n }}(0, (const half *)&stored);
{% elif operand.decode %}
    const uint{{ n }} bits = convert_uint{{ n }}(stored);
{{ operand.decode.body(n) }}
{% else %}
    return convert_{{ operand.register }}{{ n }}(stored);
{% endif %}
{% endmacro %}

{% macro loader(name, n) %}
{% set operand = operands[name] %}
{{ operand.register }}{{ n }} load{{ n }}_{{ name }}(global const char *at) {
{% if operand.dtype == "f16" and not n %}
    return vload_half(0, (global const half *)at);
{% else %}
{# Halves too: PoCL 3.1 crashes on vload_half of a vector whose address is aligned only to one element. #}
    const {{ operand.stored }}{{ n }} stored = {{ stored_value(operand, n) }};
{{ widening(operand, n) }}
{% endif %}
}
{% endmacro %}

{# For what is loaded as it is stored, to be widened later. #}
{% macro widener(name, n) %}
{% set operand = operands[name] %}
{{ operand.register }}{{ n }} widen{{ n }}_{{ name }}(const {{ operand.stored }}{{ n }} stored) {
{{ widening(operand, n) }}
}
{% endmacro %}

{% macro load(name, x, n) -%}
load{{ n }}_{{ name }}({{ address(name, x, n) }})
{%- endmacro %}

{# Floats are rounded, and integers wrap. #}
{% macro storer(n) %}
{% set output = operands.output %}
{% set mode = "_rte" if rounds else "" %}
{% set value = encode.call(n, value="value") if encode else "value" %}
{% if encode %}
{{ encode.define(n) }}
{% endif %}
void store{{ n }}(global char *at, {{ output.register }}{{ n }} value) {
{% if output.dtype in ("f16", "bf16") and n and rounds and dialect.ptx >= 80 %}
{% set pairs = n // 2 if n > 2 else "" %}
    uint {% for i in range(n // 2) %}pair{{ i }}{{ ", " if not loop.last }}{% endfor %};
{% for i in range(n // 2) %}
    asm("cvt.rn.{{ output.dtype }}x2.f32 %0, %1, %2;" : "=r"(pair{{ i }}) : "f"(value.s{{ 2 * i + 1 }}), "f"(value.s{{ 2 * i }}));
{% endfor %}
    *(global uint{{ pairs }} *)at = (uint{{ pairs }})({% for i in range(n // 2) %}pair{{ i }}{{ ", " if not loop.last }}{% endfor %});
{% elif output.dtype == "f16" and n %}
    // Through private memory, as in the loads.
    ushort{{ n }} bits;
    vstore_half{{ n }}{{ mode }}(value, 0, (half *)&bits);
{% if gpu %}
    *(global ushort{{ n }} *)at = bits;
{% else %}
    vstore{{ n }}(bits, 0, (global ushort *)at);
{% endif %}
{% elif output.dtype == "f16" %}
    vstore_half{{ n }}{{ mode }}(value, 0, (global half *)at);
{% elif n and not gpu %}
    vstore{{ n }}(convert_{{ output.stored }}{{ n }}({{ value }}), 0, (global {{ output.stored }} *)at);
{% else %}
    *(global {{ output.stored }}{{ n }} *)at = convert_{{ output.stored }}{{ n }}({{ value }});
{% endif %}
}
{% endmacro %}

{% macro loaders_and_storer(n) %}
{% for name in operands if name != "output" %}
{{ loader(name, n) }}
{% endfor %}
{{ storer(n) }}
{%- endmacro %}

{# Combines a value of each work-item of a row, and leaves the result in the first one's slot of `shared`. #}
{% macro tree(value, combine) %}
    shared[get_local_id(0)] = {{ value }};
    for (uint gap = {{ sharers }} >> 1; gap > 0; gap >>= 1) {
        barrier(CLK_LOCAL_MEM_FENCE);
        if (item < gap)
            shared[get_local_id(0)] = {{ combine }}(shared[get_local_id(0)], shared[get_local_id(0) + gap]);
    }
{% endmacro %}

{# Combines the lanes of a vector in pairs. #}
{% macro across_lanes(combine, vector, n, first=0) -%}
{% if not n %}{{ vector }}
{%- elif n == 1 %}{{ vector }}.s{{ first }}
{%- else %}{{ combine }}({{ across_lanes(combine, vector, n // 2, first) }}, {{ across_lanes(combine, vector, n // 2, first + n // 2) }})
{%- endif %}
{%- endmacro %}

{# Whether work-items run in NVIDIA's warps of 32, which can exchange registers. #}
{% set has_warps = dialect.ptx >= 70 and group >= 32 %}
{# What `join` needs for a type of so many words: the value of the work-item whose number differs by `bit`. #}
{% macro shuffle(type, words) %}
{% if has_warps %}
uint shuffled_word(uint word, uint bit) {
    asm volatile("shfl.sync.bfly.b32 %0, %0, %1, 31, 0xFFFFFFFF;" : "+r"(word) : "r"(bit));
    return word;
}

{{ type }} shuffled({{ type }} value, uint bit) {
{% if words == 1 %}
    return as_{{ type }}(shuffled_word(as_uint(value), bit));
{% else %}
    const uint{{ words }} words = as_uint{{ words }}(value);
    return as_{{ type }}((uint{{ words }})({% for i in range(words) %}shuffled_word(words.s{{ i }}, bit){{ ", " if not loop.last }}{% endfor %}));
{% endif %}
}
{% endif %}
{% endmacro %}

{% macro join_in_warp(value, combine, width, most) %}
    _Pragma("unroll") for (uint bit = 1; bit < {{ most }}; bit <<= 1)
        if (bit < {{ width }}) {{ value }} = {{ combine }}({{ value }}, shuffled({{ value }}, bit));
{% endmacro %}

{# Combines a variable of each work-item of a row, and leaves the result in all of them. `slots` is local memory. #}
{% macro join(value, combine, slots) %}
{% if has_warps %}
{{ join_in_warp(value, combine, sharers, 32) }}
    if ({{ sharers }} > 32) {
        const uint warps = {{ sharers }} >> 5;
        if ((item & 31) == 0) {{ slots }}[get_local_id(0) >> 5] = {{ value }};
        barrier(CLK_LOCAL_MEM_FENCE);
        {{ value }} = {{ slots }}[((get_local_id(0) - item) >> 5) + (item & (warps - 1))];
{{ join_in_warp(value, combine, "warps", group // 32) }}
    }
{% else %}
{% set radix = 8 %}
    {{ slots }}[get_local_id(0)] = {{ value }};
    for (uint width = {{ sharers }}; width > 1;) {
        const uint gap = max(width / {{ radix }}, 1u);
        barrier(CLK_LOCAL_MEM_FENCE);
        if (item < gap) {
            _Pragma("unroll") for (uint k = 1; k < {{ radix }}; k++)
                if (k * gap < width) {{ value }} = {{ combine }}({{ value }}, {{ slots }}[get_local_id(0) + k * gap]);
            {{ slots }}[get_local_id(0)] = {{ value }};
        }
        width = gap;
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    {{ value }} = {{ slots }}[get_local_id(0) - item];
{% endif %}
{% endmacro %}

{# Applies the addend and the activation of a float product to `total`. NaN stays NaN. #}
{% macro finish_product(addend_address) %}
{% if "addend" in operands %}
        total += *(global const float *)({{ addend_address }});
        total = total < p.parameter.low ? p.parameter.low : total;
        total = total > p.parameter.high ? p.parameter.high : total;
{% endif %}
{% endmacro %}
