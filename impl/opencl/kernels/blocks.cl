{# The product with packed weights. A work-group takes a strip of columns of a few rows. Each work-item sums four
   columns over every so many pieces of the depth, and these slices are added at the end. #}
{% import "common.cl" as c with context %}
{% set height, bits, per_word = decoding.height, decoding.bits, decoding.per_word %}
{% set has_zero_points = "zero_points" in operands %}
{% set itemsize = operands.source.itemsize %}
{% set across = packed_columns // 4 %}
{% set slices = group // across %}
{% set places = range(0, 16 if height == 1 else 8, bits) %}
{# One row on a GPU waits for memory, so it loads a piece ahead. Each work-item of a slice brings four inputs. #}
{% set piece = 4 * across %}
{% set loads_ahead = gpu and height == 1 and piece == 2 * run and group <= 512 %}
{% set unrolled = '_Pragma("unroll") for' if gpu else "for" %}
{# Nothing here uses what it loads, so nothing waits. #}
{% macro fetch(count, level) %}
            {{ unrolled }} (int w = 0; w < {{ count // per_word }}; w++)
                next.words[w] = load4_weights(weights + {{ level }} * {{ 4 * strip // per_word }}L + w * {{ 4 * strip }});
            next.scales = *(global const uint{{ operands.scales.itemsize }} *)(scales + ({{ level }} >> block_shift) * {{ strip * operands.scales.itemsize }}L);
{% if has_zero_points %}
            next.zero_points = *(global const uint *)(zero_points + (({{ level }} >> block_shift) * {{ bits }} >> 3) * {{ strip }}L);
{% endif %}
{% endmacro %}
{# Adds the products of `count` levels from `level` on, which lie in one block and whose weights are `now`. #}
{% macro add_levels(count, staged=false) %}
{% if has_zero_points %}
            const int4 zero = convert_int4(as_uchar4(now.zero_points)) >> ((level >> block_shift) * {{ bits }} & 7) & {{ decoding.mask(0) }};
{% else %}
            const int4 zero = {{ decoding.middle }};
{% endif %}
{% for place in places %}
            const float4 offset{{ place }} = as_float4(zero * {{ 2 ** place }} + {{ decoding.exponent(place) }});
{% endfor %}
            float4 sums[{{ height }}], factors[{{ height }}], codes;
            {{ unrolled }} (int i = 0; i < {{ height }}; i++) sums[i] = 0;
{% for k in range(count) %}
{% set bit = k % per_word * bits %}
{% set place = bit % places.stop %}
{% if k % 4 == 0 and staged %}
            factors[0] = inputs[side][slice][{{ k // 4 }}];
{% elif k % 4 == 0 %}
            {{ unrolled }} (int i = 0; i < {{ height }}; i++) factors[i] = load4_source(lines[i] + level * {{ itemsize }}L + {{ itemsize * k }});
{% endif %}
            codes = as_float4((now.words[{{ k // per_word }}] >> {{ bit - place }} & {{ decoding.mask(place) }}u) | exponent{{ place }}) - offset{{ place }};
            {{ unrolled }} (int i = 0; i < {{ height }}; i++) sums[i] += factors[i].s{{ k % 4 }} * codes;
{% endfor %}
            const float4 scale = widen4_scales(as_{{ operands.scales.stored }}4(now.scales));
            {{ unrolled }} (int i = 0; i < {{ height }}; i++) totals[i] += scale * sums[i];
{% endmacro %}
{{ c.plan() }}
{{ c.loader("source", 4) }}
{{ c.loader("weights", 4) }}
{{ c.widener("scales", 4) }}
{{ c.storer("") }}
// Of four columns, as they are stored.
typedef struct {
    uint4 words[{{ (piece if loads_ahead else run) // per_word }}];
    uint{{ operands.scales.itemsize }} scales;
    uint zero_points;
} Piece;

{{ c.signature() }} {
    local float4 shared[{{ slices }}][{{ across }}];
{% if loads_ahead %}
    local float4 inputs[2][{{ slices }}][{{ across + 1 }}];  // the spare one keeps slices in different banks
{% endif %}
{{ c.locate_tile(packed_columns, height) }}
    const int item = get_local_id(0), slice = item / {{ across }}, lane = item % {{ across }};
    const int depth = p.depth, block_shift = {{ 63 if dialect.int64 else 31 }} - clz(p.parameter.block);
    // An instruction holds only one constant. With these in registers, a mask and an exponent take one together.
    // A compiler would take an `or` of constants apart again, and cannot know that a third axis has stride 0.
{% for place in places %}
    const uint exponent{{ place }} = {{ decoding.exponent(place) }}u + (uint)p.stride[2].output;
{% endfor %}
{% for name in operands if name not in ("output", "source") %}
    {{ name }} += (x & -{{ strip }}) * p.stride[0].{{ name }} + (x % {{ strip }} + lane * 4) * {{ operands[name].itemsize }};
{% endfor %}
    // Past the edge the last row is repeated, and its results are not stored.
    global const char *lines[{{ height }}];
    {{ unrolled }} (int i = 0; i < {{ height }}; i++) lines[i] = source + (y + min(i, rows - 1)) * p.stride[1].source;
    float4 totals[{{ height }}];
    {{ unrolled }} (int i = 0; i < {{ height }}; i++) totals[i] = 0;
    Piece next = {0};
{% if loads_ahead %}
    if ((depth | p.parameter.block) % {{ piece }} == 0) {
        // Past the depth, a slice multiplies zeros by the last weights that it had.
        const int start = min(slice * {{ piece }}, depth - {{ piece }});
{{ fetch(piece, "start") }}
        float4 next_inputs = load4_source(lines[0] + start * {{ itemsize }}L + lane * {{ 4 * itemsize }});
        _Pragma("unroll 1") for (int first = 0, side = 0; first < depth; first += {{ slices * piece }}, side ^= 1) {
            const int level = first + slice * {{ piece }}, upcoming = level + {{ slices * piece }};
            const Piece now = next;
            inputs[side][slice][lane] = level < depth ? next_inputs : 0;
            if (upcoming < depth) {
{{ fetch(piece, "upcoming") }}
            next_inputs = load4_source(lines[0] + upcoming * {{ itemsize }}L + lane * {{ 4 * itemsize }});
            }
{% if c.has_warps %}
            asm volatile("bar.warp.sync -1;" ::: "memory");  // a slice lies within a warp
{% else %}
            barrier(CLK_LOCAL_MEM_FENCE);
{% endif %}
{% if has_zero_points %}
            if (level < depth)  // short of registers, NVIDIA's compiler would delay those loads but for a branch
{% endif %}
            {
{{ add_levels(piece, staged=true) }}
            }
        }
    } else
{% endif %}
        _Pragma("unroll 1") for (int level = slice * {{ run }}; level < depth; level += {{ slices * run }}) {
{{ fetch(run, "level") }}
            const Piece now = next;
{{ add_levels(run) }}
        }
    {{ unrolled }} (int i = 0; i < {{ height }}; i++) {
        shared[slice][lane] = totals[i];
        barrier(CLK_LOCAL_MEM_FENCE);
        for (int j = item; j < columns && i < rows; j += {{ group }}) {
            float total = 0;
            for (int s = 0; s < {{ slices }}; s++) total += ((local float *)shared[s])[j];
            store(output + (y + i) * p.stride[1].output + (x + j) * {{ operands.output.itemsize }}, total);
        }
        barrier(CLK_LOCAL_MEM_FENCE);
    }
}
