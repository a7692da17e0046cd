{# NVIDIA's instructions that OpenCL C lacks, as inline PTX. A warp's 32 work-items must all call those that are `sync`.
   The tests spell them out for other devices. #}

{# A loop whose index may pick registers. #}
{% macro each(index, count) -%}
_Pragma("unroll") for (int {{ index }} = 0; {{ index }} < {{ count }}; {{ index }}++)
{%- endmacro %}

{# So many of a statement's operands, in braces. #}
{% macro vector(first, count) -%}
{{ "{%" ~ range(first, first + count)|join(", %") ~ "}" }}
{%- endmacro %}

{# A kernel's first statement, if it needs `wgmma` or over 48 KB of local memory. No build option asks for them. #}
{% macro target_sm_90a() -%}
asm volatile(".target sm_90a");
{%- endmacro %}

{# Copies to local memory that do not pass through registers. `unit` bytes at a time; zeros unless `inside`. #}
{% macro copies(units) %}
{% for unit in units|unique %}
void copy{{ unit }}(local char *to, global const char *from, bool inside) {
{% if unit == 2 %}
    *(local ushort *)to = inside ? *(global const ushort *)from : 0;
{% else %}
    asm volatile("{ .reg .pred p; setp.eq.u32 p, %2, 0; cp.async.{{ "cg" if unit == 16 else "ca" }}.shared.global [%0], [%1], {{ unit }}, p; }"
        :: "r"((uint)(size_t)to), "l"(from), "r"((uint)inside) : "memory");
{% endif %}
}
{% endfor %}
#define end_copies() asm volatile("cp.async.commit_group;" ::: "memory")
#define await_copies(unfinished) asm volatile("cp.async.wait_group " #unfinished ";" ::: "memory")
{% endmacro %}

{# Four matrices of 8 x 8 halves, for whose rows each work-item names one address. #}
{% macro matrix_loader(name, transposed=false) %}
void {{ name }}(uint *words, local const char *row) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4{{ ".trans" if transposed }}.shared.b16 {{ vector(0, 4) }}, [%4];"
        : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3]) : "r"((uint)(size_t)row) : "memory");
}
{% endmacro %}

{% macro product(shape, types, sum, factor) %}
    asm volatile("mma.sync.aligned.m16n8{{ shape }}.row.col.{{ types }} {{ vector(0, 4) }}, {{ vector(4, 4) }}, {{ vector(8, 2) }}, {{ vector(0, 4) }};"
        : {% for i in range(4) %}"+{{ sum }}"(sums[{{ i }}]){{ ", " if not loop.last }}{% endfor %}

        : {% for i in range(4) %}"{{ factor }}"(a[{{ i }}]), {% endfor %}"{{ factor }}"(b[0]), "{{ factor }}"(b[1]));
{% endmacro %}

{# Defines `mma`, which adds the product of 16 rows and 8 columns that are 8 words deep. With `g = lane / 4` and
   `t = lane % 4`, a work-item holds words t and t + 4 of rows g and g + 8 (`a`, the rows alternating) and of column g (`b`),
   and the sums of columns 2t and 2t + 1 in the same rows. f32 is multiplied and summed in f64. #}
{% macro multiplier(dtype) %}
{% set shape, types, sum, factor = {
    "f32": ("k8", "f64.f64.f64.f64", "d", "d"),
    "f16": ("k16", "f32.f16.f16.f32", "f", "r"),
    "bf16": ("k16", "f32.bf16.bf16.f32", "f", "r"),
    "s8": ("k32", "s32.s8.s8.s32", "r", "r"),
    "u8": ("k32", "s32.u8.s8.s32", "r", "r")}[dtype] %}
{% if dtype == "f32" %}
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
typedef double Sum, Factor;
Factor factor(uint word) { return as_float(word); }
{% else %}
typedef {{ "float" if sum == "f" else "int" }} Sum;
typedef uint Factor;
Factor factor(uint word) { return word; }
{% endif %}
void mma(Sum *sums, const Factor *a, const Factor *b) {
{{ product(shape, types, sum, factor) }}
}
{% endmacro %}

{# Two ways to multiply 16-bit floats so that the units see no subnormal: `raised` by their mantissa's bits, or as tf32. #}
{% set raised_bits = {"f16": 10, "bf16": 7} %}
{% macro without_subnormals(dtype) %}
uint raised(uint word) {
    asm("mul.rn.{{ dtype }}x2 %0, %0, %1;" : "+r"(word) : "r"({{ "0x64006400" if dtype == "f16" else "0x43004300" }}));
    return word;
}
{{ unpacker(dtype) }}
void mma_tf32(Sum *sums, const uint *a, const uint *b) {
{{ product("k8", "f32.tf32.tf32.f32", "f", "r") }}
}
void mma_widened(Sum *sums, const uint *a, const uint *b) {
    {{ each("half_word", 2) }} {
        uint wide[6];
        {{ each("i", 6) }} {
            const float2 pair = unpack(i < 4 ? a[i] : b[i - 4]);
            wide[i] = as_uint(half_word ? pair.s1 : pair.s0);
        }
        mma_tf32(sums, wide, wide + 4);
    }
}
// It is a barrier too.
bool any_in_group(uint holds) {
    asm volatile("{ .reg .pred p; setp.ne.u32 p, %0, 0; bar.red.or.pred p, 0, p; selp.u32 %0, 1, 0, p; }" : "+r"(holds) :: "memory");
    return holds;
}
{% endmacro %}

{% macro unpacker(dtype) %}
float2 unpack(const uint word) {
    return {{ "vload_half2(0, (const half *)&word)" if dtype == "f16" else "as_float2((uint2)(word << 16, word & 0xFFFF0000))" }};
}
{% endmacro %}

{% macro packer(dtype) %}
uint pack_rounded(float low, float high) {
    uint word;
    asm("cvt.rn.{{ dtype }}x2.f32 %0, %2, %1;" : "=r"(word) : "f"(low), "f"(high));
    return word;
}
{% endmacro %}

{% macro clamp() %}
float clamp_keeping_nan(float value, float low, float high) {
    asm("max.NaN.f32 %0, %0, %1; min.NaN.f32 %0, %0, %2;" : "+f"(value) : "f"(low), "f"(high));
    return value;
}
{% endmacro %}

{% macro byte_picker() %}
// Four of the eight bytes, each named by a digit.
uint pick_bytes(uint low, uint high, uint digits) {
    asm("prmt.b32 %0, %0, %1, %2;" : "+r"(low) : "r"(high), "r"(digits));
    return low;
}
{% endmacro %}

{% macro in_warps() %}
float from_lane_across(float value, uint mask) {
    asm volatile("shfl.sync.bfly.b32 %0, %0, %1, 31, -1;" : "+f"(value) : "r"(mask));
    return value;
}
void meet_in_warp(void) {
    asm volatile("bar.warp.sync -1;" ::: "memory");
}
{% endmacro %}

{% macro streaming_loader() %}
// It is the first to leave the caches.
uint4 load_once(global const char *at) {
    uint4 words;
    asm("ld.global.cs.v4.u32 {{ vector(0, 4) }}, [%4];" : "=r"(words.s0), "=r"(words.s1), "=r"(words.s2), "=r"(words.s3) : "l"(at));
    return words;
}
{% endmacro %}

{% macro for_attention(dtype) %}
{{ byte_picker() }}
{{ in_warps() }}
float power_of_two(float exponent) {
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(exponent));
    return exponent;
}
// Counts the work-group in, once all that it wrote can be seen. The last of `count` is told so, and leaves 0.
bool arrives_last(global uint *arrivals, uint count) {
    uint earlier;
    asm volatile("fence.acq_rel.gpu; atom.relaxed.gpu.global.inc.u32 %0, [%1], %2; fence.acq_rel.gpu;"
        : "=r"(earlier) : "l"(arrivals), "r"(count - 1) : "memory");
    return earlier == count - 1;
}
{% if dtype != "f32" %}
{{ unpacker(dtype) }}
{{ packer(dtype) }}
{% endif %}
{% endmacro %}
