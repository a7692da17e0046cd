{# Attention on NVIDIA's matrix units. A warp takes some queries through every so many blocks of keys, with an online
   softmax. It loads keys and values straight into registers: the order of a product's terms, and of its columns, is
   free. #}
{% import "common.cl" as c with context %}
{% import "partials.cl" as partial with context %}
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
{% set quads, pitch = partial.quads, partial.pitch %}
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
{{ c.plan() }}
{{ ptx.multiplier(dtype) }}
{{ partial.definitions() }}
typedef {{ "double4" if dtype == "f32" else "uint4" }} Factors;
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
{{ partial.locate() }}
    const int lane = get_local_id(0) % 32, warp = get_local_id(0) / 32, g = lane / 4, t = lane % 4;
    const int down = warp % {{ tile.down }}, slice = warp / {{ tile.down }};
    const int top = first_query + down * {{ 16 * high }};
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
{# A new shift costs time. With an old one weights may pass 1, and only f16 values are too small to overflow then. #}
            greatest[i][r] = {{ "most - earlier > 2.0f ? most : earlier" if dtype == "f16" else "most" }};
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
{{ partial.merge_slices(16 * tile.down, "line / 16 * %d + 16 * i + line %% 16" % (16 * high)) }}
    }
{{ partial.merge_pieces() }}
}
