{# What the convolutions of bytes share. #}
{% import "sliding.cl" as s with context %}
{% import "dots.cl" as d with context %}

{# Defines `gather`, `add_codes`, and the dot products. #}
{% macro gatherer() %}
{{ d.dots(operands.source.stored) }}
// `alignment` has the low bits of every address and length in a window.
typedef struct { long row_step, column_step; uint width, channels, count, alignment, padding; } Terms;

// Sixteen terms of a window, in the widest loads that fit. They are 0 past the last one.
{# Left to itself, Oclgrind 21.10's compiler passes it a narrow window in a way that its simulator lacks. #}
{{ "__attribute__((always_inline)) " if not dialect.int64 }}uint4 gather(global const char *source, Window window, Terms terms, uint level) {
    const uint tap = level / terms.channels;
    uint channel = level - tap * terms.channels;
    int i = tap / terms.width, j = tap - i * terms.width;
    uint4 words = 0;
{% for size, type in ((16, "uint4"), (4, "uint"), (1, "uchar")) %}
    {{ "if (terms.alignment %% %d == 0) " % size if size > 1 }}{
{% for place in range(0, 16, size) %}
        if (level + {{ place }} < terms.count) {
            {{ type }} codes = terms.padding;
            if ({{ s.is_inside("window", "i", "j") }})
                codes = *(global const {{ type }} *)(source + (window.corner + i * terms.row_step + j * terms.column_step + channel));
            {{ "words = codes" if size == 16 else "words.s%d |= (uint)codes" % (place // 4) }}{{ " << %d" % (place % 4 * 8) if place % 4 }};
        }
{% if not loop.last %}
        channel += {{ size }};
        if (channel == terms.channels) {
            channel = 0;
            if (++j == terms.width) j = 0, i++;
        }
{% endif %}
{% endfor %}
        return words;
    }
{% endfor %}
}

int add_codes(int total, uint4 words) {
{% for lane in range(4) %}
    total = dot_word(total, words.s{{ lane }}, 0x01010101);
{% endfor %}
    return total;
}
{% endmacro %}

{# Declares `gathered`, the `Terms` of this step. #}
{% macro describe_terms() %}
    const Terms gathered = {
        p.parameter.row_step, p.parameter.column_step, p.parameter.window_width, max(p.parameter.channels, 1),
        p.parameter.window_height * p.parameter.window_width * p.parameter.channels,
        (uint)((size_t)source | p.parameter.pixel_bytes | p.parameter.channels),
        (p.parameter.zero_point & 0xFF) * 0x01010101u};
{% endmacro %}

{# One of a filter's fields, as a uint, so that sums wrap. `filter` counts vectors of `n`. It needs the loader of `bias`. #}
{% macro field(name, filter, n="") -%}
as_uint{{ n }}(load{{ n }}_bias(bias + ({{ filter_fields[name] }} * p.depth_stride.bias + ({{ filter }}) * {{ 4 * (n or 1) }})))
{%- endmacro %}

{# What the output takes for a filter's sum of products, which is a uint. #}
{% macro result(products, filter, n="") -%}
{% set sums = "as_int%s(%s + %s)" % (n, products, field("bias", filter, n)) %}
{% if operands.output.dtype == "s32" -%}
{{ sums }}
{%- else -%}
{{ requantize.call(n, sums=sums, multiplier="as_float%s(%s)" % (n, field("multiplier", filter, n))) }}
{%- endif %}
{%- endmacro %}

{# The same for products of weights as they are, where the codes add up to `code_sum`. #}
{% macro centered_result(products, code_sum, filter) -%}
{{ result("as_uint(%s) - as_uint(%s) * %s" % (products, code_sum, field("zero_point", filter)), filter) }}
{%- endmacro %}
