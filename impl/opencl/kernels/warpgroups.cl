{# `wgmma`, with which four warps multiply together while their other work goes on. Only compute capability 9.0 has it. #}
{% from "ptx.cl" import vector %}

{# Defines `start_product`, which adds 64 rows by so many columns, 16 terms deep. Each warp holds 16 of the rows and their
   sums, as for `mma`. The weights lie in local memory, in lines of 128 bytes that are laid out by `staged_at`, from a
   multiple of 1024. A line is a column's terms, or `by_level`, one term of 64 columns. #}
{% macro multiplier(dtype, columns, by_level) %}
{% set count = columns // 2 %}
uint staged_at(uint line, uint byte) { return line * 128 + (byte ^ line % 8 * 16); }

void start_product(float (*sums)[4], const uint *a, local const char *b) {
    // In units of 16 bytes: the start, the step to the next 64 columns, and to the next 8 lines. Then that layout's number.
    const ulong description = (uint)(size_t)b / 16 | {{ 64 * 128 // 16 }}UL << 16 | {{ 8 * 128 // 16 }}UL << 32 | 1UL << 62;
    asm volatile("wgmma.mma_async.sync.aligned.m64n{{ columns }}k16.f32.{{ dtype }}.{{ dtype }} {{ vector(0, count) }}, {{ vector(count, 4) }}, %{{ count + 4 }}, 1, 1, 1, {{ by_level|int }};"
        : {% for i in range(count) %}"+f"(sums[{{ i // 4 }}][{{ i % 4 }}]){{ ", " if not loop.last }}{% endfor %}

        : {% for i in range(4) %}"r"(a[{{ i }}]), {% endfor %}"l"(description) : "memory");
}
// Between writing weights and the barrier before the units read them.
#define show_to_units() asm volatile("fence.proxy.async.shared::cta;" ::: "memory")
#define begin_products() asm volatile("wgmma.fence.sync.aligned;" ::: "memory")
#define end_products() asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory")
#define await_products() asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory")
// These keep the compiler from moving a register's use across those.
#define hold_word(word) asm volatile("" : "+r"(word) :: "memory")
#define hold_sum(sum) asm volatile("" : "+f"(sum) :: "memory")
{% endmacro %}
