{# One row of 16-bit floats by 4-bit weights, on NVIDIA's matrix units. A work-group takes a strip of columns, and its
   warps take pieces of the depth in turn.

   A piece has four steps, each within one block. The weights are the units' left factor. Step i has column 2i of the
   right factor to itself, so member i of each quad of work-items gets its sums, and needs only its scales.

   Whatever has been used is loaded at once for the next piece. Within a piece, the compiler would put each load off
   until it is needed. Past the depth, the last step is read again. #}
{% import "common.cl" as c with context %}
{% import "ptx.cl" as ptx with context %}
{% set each = ptx.each %}
{% set has_zero_points = "zero_points" in operands %}
{% set dtype = operands.source.dtype %}
{% set warps = tiling.tile.warps %}
{% set step = 4 * decoding.per_word %}
{% set piece = 4 * step %}
{# By a code's place in a half word, the float under whose exponent its last bit counts 1. bf16 has room for only one. #}
{% set biases = {0: 0x6400, 4: 0x5400} if dtype == "f16" else {0: 0x4300} %}
{% set one = 0x3C00 if dtype == "f16" else 0x3F80 %}
{% macro twice(half_word) -%}
{{ "0x%Xu" % (half_word * 0x10001) }}
{%- endmacro %}
{# Codes k and k + 4 of a word, less the middle one. #}
{% macro centered(word, k) -%}
{% set place = 4 * k % (4 * biases|length) %}
{% set mask, bias, middle = decoding.mask(place), biases[place], biases[place] + decoding.middle * 2 ** place %}
pair_difference(masked_into({{ word }} >> {{ 4 * k - place }}, {{ twice(mask) }}, {{ twice(bias) }}), {{ twice(middle) }})
{%- endmacro %}
{% macro fetch_words() -%}
words[s] = *(global const uint4 *)(weights + min(next + s * {{ step }}, last) * {{ strip // 2 }}L)
{%- endmacro %}
{% macro fetch_inputs() -%}
inputs = *(global const uint4 *)(source + min(next + quad / 2 * {{ step }}, last) * 2L)
{%- endmacro %}
{% macro fetch_block() %}
        block = min(next + member * {{ step }}, last) >> block_shift;
        stored_scales = *(global const ushort4 *)(scales + block * {{ 2 * strip }}L);
{% if has_zero_points %}
        stored_zeros = *(global const uint *)(zero_points + block / 2 * {{ strip }}L);
{% endif %}
{% endmacro %}
{{ c.plan() }}
{{ c.widener("scales", 4) }}
{{ c.storer("") }}
{{ ptx.multiplier(dtype) }}
{{ ptx.byte_picker() }}
{{ ptx.pair_arithmetic(dtype) }}
{{ c.signature() }} {
    local float4 shared[{{ 4 * warps }}][{{ strip // 4 }}];
{{ c.locate_tile(strip, 1) }}
    const int item = get_local_id(0), warp = item / 32, quad = item % 32 / 4, member = item % 4;
    const int depth = p.depth, last = depth - {{ step }}, block_shift = 63 - clz(p.parameter.block);
{% for name in operands if name not in ("output", "source") %}
    {{ name }} += x * p.stride[0].{{ name }} + quad * {{ 4 * operands[name].itemsize }};
{% endfor %}
    weights += member * {{ 4 * strip }};
    source += member * 16;
    // Of four columns.
    float4 totals = 0;
    uint4 words[4], inputs;
    ushort4 stored_scales;
    uint stored_zeros, block;
    int next = warp * {{ piece }};
    {{ each("s", 4) }} {{ fetch_words() }};
    {{ fetch_inputs() }};
{{ fetch_block() }}
    _Pragma("unroll 1") while (next < depth) {
        const bool is_inside = next + member * {{ step }} < depth;
        next += {{ warps * piece }};
        // Inputs k and k + 4, as the codes come.
        const uint paired[] = {pick_bytes(inputs.s0, inputs.s2, 0x5410), pick_bytes(inputs.s0, inputs.s2, 0x7632),
            pick_bytes(inputs.s1, inputs.s3, 0x5410), pick_bytes(inputs.s1, inputs.s3, 0x7632)};
        {{ fetch_inputs() }};
        const float4 scale = widen4_scales(stored_scales);
{% if has_zero_points %}
        const uchar4 zeros = as_uchar4(stored_zeros >> block % 2 * 4 & 0x0F0F0F0F);
{% endif %}
{{ fetch_block() }}
        float sums[2][4] = {0};
        {{ each("s", 4) }} {
            uint right[4];
            {{ each("k", 4) }} right[k] = quad / 2 == s ? paired[k] : 0;
            const uint left[] = {
{% for column in (0, 2) %}
{% for k in range(4) %}
                {{ centered("words[s].s%d" % column, k) }},
                {{ centered("words[s].s%d" % (column + 1), k) }},
{% endfor %}
{% endfor %}
            };
            {{ fetch_words() }};
            {{ each("i", 4) }} mma(sums[i / 2], left + 4 * i, right + i % 2 * 2);
        }
        float4 products = (float4)(sums[0][0], sums[0][2], sums[1][0], sums[1][2]);
{% if has_zero_points %}
        const uint ones[] = { {{- ([twice(one)] * 4)|join(", ") -}} };
        float input_sums[4] = {0};
        {{ each("k", 2) }} mma(input_sums, ones, paired + 2 * k);
        const float4 past_middle = as_float4(convert_int4(zeros) + {{ decoding.exponent(0) }}) - as_float({{ decoding.exponent(0) + decoding.middle }});
        products -= past_middle * input_sums[0];
{% endif %}
        if (is_inside) totals += scale * products;
    }
    shared[4 * warp + member][quad] = totals;
    barrier(CLK_LOCAL_MEM_FENCE);
    if (item < columns) {
        float total = 0;
        {{ each("i", 4 * warps) }} total += ((local float *)shared[i])[item];
        store(output + (x + item) * 2, total);
    }
}
