{# What NVIDIA's kernels for attention share. A work-group takes a tile of queries and a piece of the keys, which it cuts
   into slices. It merges those in local memory, and the work-group that ends last merges the pieces.

   A line has one query's sums, and then their statistics: over a slice in `lines`, and over a piece in `partials`. #}
{% import "common.cl" as c with context %}
{% import "ptx.cl" as ptx %}
{% from "ptx.cl" import each %}
{% set tile, itemsize = tiling.tile, operands.output.itemsize %}
{% set quads, pitch = tiling.width // 4, tiling.width // 4 + 1 %}

{% macro definitions() %}
{{ ptx.for_attention(operands.query.dtype) }}
{{ c.loader("mask", "") }}
{{ c.storer(4) }}
{{ masked.define("") }}
{{ finite_shift.define("") }}
// Of some keys: the greatest score, the total weight, and four weighted sums.
typedef struct { float greatest, total; float4 sums; } Partial;

float weight(float exponent) { return power_of_two(exponent * M_LOG2E_F); }

Partial merge(Partial a, float2 statistics, float4 sums) {
    const float greatest = fmax(a.greatest, statistics.s0), shift = finite_shift(greatest);
    const float old = weight(a.greatest - shift), added = weight(statistics.s0 - shift);
    const Partial both = {greatest, a.total * old + statistics.s1 * added, a.sums * old + sums * added};
    return both;
}
{% endmacro %}

{# Declares the work-group's `count` queries from `first_query` on, and its `piece` of the keys up to `last`. #}
{% macro locate() %}
    local int is_last;
{{ c.locate() }}
    // Later queries may see more keys, so they start first.
    const uint number = (p.axis[0].extent - 1 - item) / {{ tile.items }}, pieces = p.parameter.pieces, piece = number % pieces;
    const int first_query = number / pieces * {{ tile.queries }}, last_query = p.parameter.queries - 1;
    const int count = min(last_query + 1 - first_query, {{ tile.queries }}), diagonal = p.parameter.diagonal, last = p.depth - 1;
    const int leader = get_group_id(0) - (pieces - 1 - piece);
    global float4 *const shared = (global float4 *)partials + (long)leader * {{ tile.queries * pitch }};
{% endmacro %}

{% macro finish() -%}
store4(output + (first_query + row) * p.stride[0].output + quad * {{ 4 * itemsize }}, all.sums * (1.0f / all.total));
{%- endmacro %}

{# Each slice has written `height` lines. `row` tells the query of a `line`. #}
{% macro merge_slices(height, row) %}
    barrier(CLK_LOCAL_MEM_FENCE);
    _Pragma("unroll 1") for (int place = get_local_id(0); place < {{ height * quads }}; place += {{ tile.items }}) {
        const int line = place / {{ quads }}, quad = place % {{ quads }}, row = {{ row }};
        if (row >= count) break;
        local const float4 *from = lines + line * {{ pitch }};
        Partial all = {from[{{ quads }}].s0, from[{{ quads }}].s1, from[quad]};
        {{ each("m", tile.slices - 1) }} {
            from += {{ height * pitch }};
            all = merge(all, from[{{ quads }}].lo, from[quad]);
        }
        if (pieces == 1) {
            {{ finish() }}
        } else {
            global float4 *to = shared + (row * pieces + piece) * {{ pitch }};
            to[quad] = all.sums;
            if (quad == 0) to[{{ quads }}] = (float4)(all.greatest, all.total, 0.0f, 0.0f);
        }
    }
{% endmacro %}

{% macro merge_pieces() %}
    if (pieces == 1) return;
    barrier(CLK_GLOBAL_MEM_FENCE);
    if (get_local_id(0) == 0) is_last = arrives_last((global uint *)arrivals + leader, pieces);
    barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);
    _Pragma("unroll 1") for (int place = get_local_id(0); is_last && place < count * {{ quads }}; place += {{ tile.items }}) {
        const int row = place / {{ quads }}, quad = place % {{ quads }};
        Partial all = {-INFINITY, 0.0f, (float4)0.0f};
        _Pragma("unroll 1") for (uint done = 0; done < pieces; done += 16) {
            float2 statistics[16];
            float4 parts[16];
            {{ each("m", 16) }} {
                global const float4 *from = shared + (row * pieces + min(done + m, pieces - 1)) * {{ pitch }};
                statistics[m] = from[{{ quads }}].lo, parts[m] = from[quad];
            }
            {{ each("m", 16) }} all = merge(all, (float2)(done + m < pieces ? statistics[m].s0 : -INFINITY, statistics[m].s1), parts[m]);
        }
        {{ finish() }}
    }
{% endmacro %}
