{# Attention on NVIDIA's matrix units. A warp takes some queries through every so many blocks of keys, with an online
   softmax. It loads keys and values straight into registers: the order of a product's terms, and of its columns, is
   free. The slices of the keys are then merged in local memory, and their pieces by the work-group that ends last. #}
{% import "common.cl" as c with context %}
{% import "ptx.cl" as ptx %}
{% from "ptx.cl" import each %}
{% set tile, head_size, width = tiling.tile, tiling.head_size, tiling.width %}
{% set dtype, itemsize = operands.query.dtype, operands.query.itemsize %}
{% set high, wide = tile.queries // tile.down // 16, tile.keys // 8 %}
{# Four work-items load 64 bytes of a key together, and eight load 128 bytes of a value. #}
{% set key_loads, value_loads = (head_size * itemsize + 63) // 64, (width * itemsize + 127) // 128 %}
{% set per_load = 16 // itemsize %}
{# So many numbers of the type add up to a weight, with about the precision of f32. Weights are scaled to f16's range. #}
{% set parts, weight_exponent = {"f32": (1, ""), "f16": (2, " + 12.0f"), "bf16": (3, "")}[dtype] %}
{% set quads, pitch = width // 4, width // 4 + 1 %}
{% set staged_queries = tile.queries // 16 * key_loads * 64 * (2 if dtype == "f32" else 1) %}
{% macro each_row() -%}
{{ each("i", high) }} {{ each("r", 2) }}
{%- endmacro %}
{# The vector at `byte` of a row that has `length` elements, or zeros. #}
{% macro vector_of(row, byte, length, together) -%}
{% if length * itemsize % together %}{{ byte }} >= {{ length * itemsize }} ? (uint4)0 : {% endif %}*(global const uint4 *)({{ row }} + {{ byte }})
{%- endmacro %}
{# Past the end, the last key is read again, and hidden. #}
{% macro load_keys(first) %}
        {{ each("j", wide) }} {
            global const char *row = key + min({{ first }} + 8 * j + g, last) * p.depth_stride.key;
            {{ each("k", key_loads) }} keys[j][k] = {{ vector_of("row", "16 * t + 64 * k", head_size, 64) }};
        }
{% endmacro %}
{% macro finish() -%}
store4(output + (first_query + row) * p.stride[0].output + quad * {{ 4 * itemsize }}, all.sums * (1.0f / all.total));
{%- endmacro %}
{{ c.plan() }}
{{ ptx.multiplier(dtype) }}
{{ ptx.for_attention(dtype) }}
{{ c.loader("mask", "") }}
{{ c.storer(4) }}
{{ masked.define("") }}
{{ finite_shift.define("") }}
typedef {{ "double4" if dtype == "f32" else "uint4" }} Factors;
// Of some keys: the greatest score, the total weight, and four weighted sums.
typedef struct { float greatest, total; float4 sums; } Partial;

float weight(float exponent) { return power_of_two(exponent * M_LOG2E_F); }

Partial merge(Partial a, float2 statistics, float4 sums) {
    const float greatest = fmax(a.greatest, statistics.s0), shift = finite_shift(greatest);
    const float old = weight(a.greatest - shift), added = weight(statistics.s0 - shift);
    const Partial both = {greatest, a.total * old + statistics.s1 * added, a.sums * old + sums * added};
    return both;
}
{% if dtype != "f32" %}

// Rounds two weights, and leaves in their place what that lost.
uint take_part(float *weights) {
    const uint word = pack_rounded(weights[0], weights[1]);
    const float2 taken = unpack(word);
    weights[0] -= taken.s0, weights[1] -= taken.s1;
    return word;
}
{% endif %}

__attribute__((reqd_work_group_size({{ tile.items }}, 1, 1)))
{{ c.signature() }} {
    local uint4 memory[{{ [staged_queries, tile.items // 2 * pitch]|max }}] __attribute__((aligned(32)));
    local int is_last;
{{ c.locate() }}
    const int lane = get_local_id(0) % 32, warp = get_local_id(0) / 32, g = lane / 4, t = lane % 4;
    const int down = warp % {{ tile.down }}, slice = warp / {{ tile.down }};
    // Later queries may see more keys, so they start first.
    const uint number = (p.axis[0].extent - 1 - item) / {{ tile.items }}, pieces = p.parameter.pieces, piece = number % pieces;
    const int first_query = number / pieces * {{ tile.queries }}, last_query = p.parameter.queries - 1;
    const int top = first_query + down * {{ 16 * high }}, diagonal = p.parameter.diagonal, last = p.depth - 1;
    const int last_seen = top > last_query ? -1 : min(min(top + {{ 16 * high - 1 }}, last_query) + diagonal, last);
    const int stride = pieces * {{ tile.slices * tile.keys }};
    int first = (piece * {{ tile.slices }} + slice) * {{ tile.keys }};
    uint4 keys[{{ wide }}][{{ key_loads }}];
{{ load_keys("first") }}
    local Factors *queries = (local Factors *)memory + down * {{ high * key_loads * 64 }} + lane;
    {{ each("i", high) }} for (int k = slice; k < {{ key_loads }}; k += {{ tile.slices }}) {
{% for name, row in (("upper", "g"), ("lower", "g + 8")) %}
        const uint4 {{ name }} = {{ vector_of("query + min(top + 16 * i + %s, last_query) * p.stride[0].query" % row, "16 * t + 64 * k", head_size, 64) }};
{% endfor %}
{% for m in (0, 2) %}
        queries[(i * {{ key_loads }} + k) * 64 + {{ 16 * m }}] = (Factors)(factor(upper.s{{ m }}), factor(lower.s{{ m }}), factor(upper.s{{ m + 1 }}), factor(lower.s{{ m + 1 }}));
{% endfor %}
    }
    barrier(CLK_LOCAL_MEM_FENCE);

    Sum sums[{{ high }}][{{ value_loads * per_load }}][4];
    float greatest[{{ high }}][2], totals[{{ high }}][2];
    {{ each("i", high) }} {{ each("j", value_loads * per_load) }} {{ each("k", 4) }} sums[i][j][k] = 0;
    {{ each_row() }} greatest[i][r] = -INFINITY, totals[i][r] = 0.0f;
    _Pragma("unroll 1") for (; first <= last_seen; first += stride) {
        uint4 values[{{ wide }}][2][{{ value_loads }}];
        {{ each("j", wide) }} {{ each("m", 2) }} {
            global const char *row = value + min(first + 8 * j + 2 * t + m, last) * p.depth_stride.value;
            {{ each("k", value_loads) }} values[j][m][k] = {{ vector_of("row", "16 * g + 128 * k", width, 128) }};
        }
        Sum products[{{ high }}][{{ wide }}][4];
        {{ each("i", high) }} {{ each("j", wide) }} {{ each("k", 4) }} products[i][j][k] = 0;
        {{ each("k", key_loads) }} {
{% for m in (0, 2) %}
            {{ each("i", high) }} {
                const Factors held = queries[(i * {{ key_loads }} + k) * 64 + {{ 16 * m }}];
                const Factor a[4] = {held.s0, held.s1, held.s2, held.s3};
                {{ each("j", wide) }} {
                    const Factor b[2] = {factor(keys[j][k].s{{ m }}), factor(keys[j][k].s{{ m + 1 }})};
                    mma(products[i][j], a, b);
                }
            }
{% endfor %}
        }
        if (first + stride <= last_seen) {
{{ load_keys("first + stride") }}
        }
        float scores[{{ high }}][2][{{ 2 * wide }}];
        {{ each_row() }} {{ each("j", 2 * wide) }} {
            float score = (float)products[i][j / 2][2 * r + j % 2] * p.parameter.scale;
{% if tiling.has_mask %}
            global const char *row = mask + min(top + 16 * i + 8 * r + g, last_query) * p.stride[0].mask;
            score = {{ masked.call("", score="score", mask="load_mask(row + min(first + j / 2 * 8 + 2 * t + j % 2, last) * p.depth_stride.mask)") }};
{% endif %}
            scores[i][r][j] = score;
        }
        if (first + {{ tile.keys - 1 }} > min(top + diagonal, last)) {
            {{ each_row() }} {{ each("j", 2 * wide) }}
                if (first + j / 2 * 8 + 2 * t + j % 2 > min(top + 16 * i + 8 * r + g + diagonal, last)) scores[i][r][j] = -INFINITY;
        }
        float shrinks[{{ high }}][2];
        bool has_grown = false;
        {{ each_row() }} {
            const float earlier = greatest[i][r];
            float most = earlier;
            {{ each("j", 2 * wide) }} most = fmax(most, scores[i][r][j]);
            most = fmax(most, from_lane_across(most, 1));
            most = fmax(most, from_lane_across(most, 2));
            greatest[i][r] = most - earlier > 2.0f ? most : earlier;  // any shift will do, and a new one costs time
            const float shift = finite_shift(greatest[i][r]), shrink = weight(earlier - shift);
            float total = 0.0f;
            {{ each("j", 2 * wide) }} total += scores[i][r][j] = power_of_two((scores[i][r][j] - shift) * M_LOG2E_F{{ weight_exponent }});
            totals[i][r] = totals[i][r] * shrink + total;
            shrinks[i][r] = shrink;
            has_grown |= shrink != 1.0f;
        }
        if (has_grown) {
            {{ each_row() }} {{ each("j", 2 * value_loads * per_load) }} sums[i][j / 2][2 * r + j % 2] *= shrinks[i][r];
        }
{% if dtype == "f32" %}
        {{ each("j", wide) }} {{ each("i", high) }} {
            const Factor a[4] = {scores[i][0][2 * j], scores[i][1][2 * j], scores[i][0][2 * j + 1], scores[i][1][2 * j + 1]};
            {{ each("k", value_loads) }} {
{% for n in range(4) %}
                const Factor b{{ n }}[2] = {factor(values[j][0][k].s{{ n }}), factor(values[j][1][k].s{{ n }})};
                mma(sums[i][4 * k + {{ n }}], a, b{{ n }});
{% endfor %}
            }
        }
{% else %}
        {{ each("j", wide // 2) }} {{ each("part", parts) }} {{ each("i", high) }} {
            Factor a[4];
            {{ each("k", 4) }} a[k] = take_part(scores[i][k % 2] + 4 * j + k / 2 * 2);
            {{ each("k", value_loads) }} {
{% for n in range(8) %}
                const Factor b{{ n }}[2] = { {% for j in ("2 * j", "2 * j + 1") %}pick_bytes(values[{{ j }}][0][k].s{{ n // 2 }}, values[{{ j }}][1][k].s{{ n // 2 }}, {{ "0x7632" if n % 2 else "0x5410" }}){{ ", " if not loop.last }}{% endfor %} };
                mma(sums[i][8 * k + {{ n }}], a, b{{ n }});
{% endfor %}
            }
        }
{% endif %}
    }
    {{ each_row() }} {
        totals[i][r] += from_lane_across(totals[i][r], 1);
        totals[i][r] += from_lane_across(totals[i][r], 2);
    }

    // A line has one query's sums, and then their statistics: over a slice in local memory, and over a piece in `partials`.
    const int count = min(last_query + 1 - first_query, {{ tile.queries }});
    const int leader = get_group_id(0) - (pieces - 1 - piece);
    global float4 *const shared = (global float4 *)partials + (long)leader * {{ tile.queries * pitch }};
    local float4 *const lines = (local float4 *)memory;
    {{ each("i", high) }} {
        barrier(CLK_LOCAL_MEM_FENCE);
        {{ each("r", 2) }} {
            local float4 *line = lines + (16 * warp + 8 * r + g) * {{ pitch }};
            {{ each("k", value_loads) }} {{ each("m", 2) }} {{ each("j", per_load // 4) }} {
                const int quad = (8 * k + 2 * t + m) * {{ per_load // 4 }} + j;
                if (quad < {{ quads }}) line[quad] = (float4)({% for n in range(4) %}(float)sums[i][k * {{ per_load }} + 4 * j + {{ n }}][2 * r + m]{{ ", " if not loop.last }}{% endfor %});
            }
            if (t == 0) line[{{ quads }}] = (float4)(greatest[i][r], totals[i][r], 0.0f, 0.0f);
        }
        barrier(CLK_LOCAL_MEM_FENCE);
        _Pragma("unroll 1") for (int place = get_local_id(0); place < {{ 16 * tile.down * quads }}; place += {{ tile.items }}) {
            const int line = place / {{ quads }}, quad = place % {{ quads }}, row = line / 16 * {{ 16 * high }} + 16 * i + line % 16;
            if (row >= count) break;
            local const float4 *from = lines + line * {{ pitch }};
            Partial all = {from[{{ quads }}].s0, from[{{ quads }}].s1, from[quad]};
            {{ each("m", tile.slices - 1) }} {
                from += {{ 16 * tile.down * pitch }};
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
    }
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
}
