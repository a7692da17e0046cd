{# Large products and convolutions of 16-bit floats, on NVIDIA's warpgroups. Slabs of both operands, 64 terms deep, stream
   through a ring of stages in local memory. Each warp takes its rows into registers, and the units read the weights in place.
   As in multiply_mma.cl, factors are raised until they are normal, and a tile in which that overflows is done again. #}
{% import "common.cl" as c with context %}
{% import "ptx.cl" as ptx %}
{% from "ptx.cl" import each %}
{% import "sliding.cl" as s with context %}
{% import "warpgroups.cl" as w %}
{% set tile, dtype, stored = tiling.tile, operands.source.dtype, operands.output.itemsize %}
{% set in_panels = "windows" in operands %}
{# A stage is lines of 128 bytes: the rows, then the columns. Weights that are contiguous along the columns come as
   levels of the depth instead, in strips of 64 columns. #}
{% set by_level = in_panels or primitive.name == "outer" %}
{% set stage, stages = tile.stage_bytes, tile.stages %}
{# A work-item copies one vector of every so many lines. #}
{% set apart, passes = tile.lines_at_once, tile.weight_lines // tile.lines_at_once %}
{# A warp has 16 rows of each band, in products of 8 columns. #}
{% set band, wide = 16 * tile.warps, tile.columns // 8 %}
{% set high = tile.rows // band %}

{% macro fetch_weights() %}
        {{ each("k", passes) }}
            copy16(filled + ({{ tile.rows }} + k * {{ apart }}) * 128, next_weights + in_weights[k], first + {{ "2 * level_of(k)" if by_level else "place" }} < depth && in_weights[k] != NOWHERE);
        next_weights += {{ "64 * level_stride" if by_level else 128 }};
{% endmacro %}

{% macro fetch_rows(half) %}
        _Pragma("unroll") for (int k = {{ 2 * high * half }}; k < {{ 2 * high * (half + 1) }}; k++) {
{% if tiling.gathers %}
            const uint byte = first + place, tap = mul_hi(2 * byte, per_tap);
            const uint i = mul_hi(2 * tap, per_row), j = tap - i * p.parameter.window_width;
            const long from_corner = i * p.parameter.row_step + j * p.parameter.column_step + (byte - tap * tap_bytes);
            copy16(filled + k * {{ apart * 128 }}, corners[k] + from_corner, byte < depth && !(outside[k] & (1u << i | 0x10000u << j)));
{% else %}
            copy16(filled + k * {{ apart * 128 }}, source + first + in_source[k], first + place < depth && in_source[k] != NOWHERE);
{% endif %}
        }
{% endmacro %}

{# Each work-item raises what it copied, so that no barrier comes between. #}
{% macro raise_weights(start) %}
        {
            local uint4 *const own = (local uint4 *)({{ start }} + {{ tile.rows * 128 }} + own_place);
            uint4 words[{{ passes }}];
            {{ each("k", passes) }} words[k] = own[k * {{ tile.items }}];
            {{ each("k", passes) }} own[k * {{ tile.items }}] = (uint4)(raised(words[k].s0), raised(words[k].s1), raised(words[k].s2), raised(words[k].s3));
            show_to_units();
        }
{% endmacro %}

{% macro load_rows(start, step) %}
        {{ each("i", high) }} load_matrices(next_left[i], {{ start }} + staged_at(16 * warp + lane % 16, {{ 32 * step }} + lane / 16 * 16) + i * {{ band * 128 }});
{% endmacro %}

{% macro start_step(step) %}
        {{ each("i", high) }} {{ each("k", 4) }} {
            left[i][k] = raised(next_left[i][k]);
            hold_word(left[i][k]);
        }
        begin_products();
        {{ each("i", high) }} start_product(sums[i], left[i], right + {{ step * (16 * 128 if by_level else 32) }});
        end_products();
{% endmacro %}

{% macro widened_step(step) %}
        {{ each("j", wide // 2) }} {
            uint words[4];
{% if by_level %}
            load_transposed(words, right + staged_at(lane % 16, j % 4 * 32 + lane / 16 * 16) + (j / 4 * 64 + {{ 16 * step }}) * 128);
{% else %}
            load_matrices(words, right + staged_at(lane / 16 * 8 + lane % 8, {{ 32 * step }} + lane / 8 % 2 * 16) + j * 16 * 128);
{% endif %}
            {{ each("i", high) }} {{ each("k", 2) }} mma_widened(sums[i][2 * j + k], next_left[i], words + 2 * k);
        }
{% endmacro %}

{# Sums the whole depth. While the units work on a slab's four steps, the next slab is raised, and the last one's stage refilled. #}
{% macro add_products(raises) %}
    {{ each("i", high) }} {{ each("j", wide) }} {{ each("k", 4) }} sums[i][j][k] = 0;
    uint left[{{ high }}][4], next_left[{{ high }}][4];
    int first = 0;  // of the slab that is fetched next. Like `depth`, it counts bytes
    global const char *next_weights = weights;
    local char *filled = ring + own_place, *read = ring;
    _Pragma("unroll 1") for (; first < {{ (stages - 1) * 128 }}; first += 128, filled += {{ stage }}) {
{{ fetch_weights() ~ fetch_rows(0) ~ fetch_rows(1) }}
        end_copies();
    }
    await_copies({{ stages - 2 }});
{{ raise_weights("read") if raises }}
    barrier(CLK_LOCAL_MEM_FENCE);
{{ load_rows("read", 0) }}
    _Pragma("unroll 1") for (; first < depth + {{ (stages - 1) * 128 }}; first += 128) {
        local char *const next = read == ring + {{ (stages - 1) * stage }} ? ring : read + {{ stage }};
        local const char *const right = read + {{ tile.rows * 128 }};
{% for step in range(4) %}
{{ start_step(step) if raises else widened_step(step) }}
{{ load_rows("next" if loop.last else "read", (step + 1) % 4) }}
{% if step == 0 %}
        await_copies({{ stages - 3 }});
{{ raise_weights("next") if raises }}
{% elif step == 1 %}
        barrier(CLK_LOCAL_MEM_FENCE);  // the next slab is whole, and no warp still reads the last
{% elif step == 2 %}
{{ fetch_weights() ~ fetch_rows(0) }}
{% else %}
{{ fetch_rows(1) }}
{% endif %}
{# The other warpgroups keep the units busy. Steps that overlap gain nothing, and the compiler often serializes them. #}
{{ "        await_products();" if raises }}
{% endfor %}
        end_copies();
        filled = read + own_place;
        read = next;
    }
    await_copies(0);
{% endmacro %}
{{ c.plan() }}
{{ ptx.copies([16]) }}
{{ ptx.matrix_loader("load_matrices") }}
{{ ptx.matrix_loader("load_transposed", transposed=true) }}
{{ ptx.multiplier(dtype) }}
{{ ptx.without_subnormals(dtype) }}
{{ ptx.packer(dtype) }}
{{ ptx.clamp() }}
{{ ptx.in_warps() }}
{{ w.multiplier(dtype, tile.columns, by_level) }}
{{ s.windows() if in_panels }}
#define NOWHERE 0xFFFFFFFFu  // the offset of a line past the edge, which is filled with zeros
#define line_of(k) (own_line + k * {{ apart }})
#define level_of(k) (line_of(k) % 64)

uint bits_between(int low, int high) { return low < high ? (1u << high) - (1u << low) : 0; }

__attribute__((reqd_work_group_size({{ tile.items }}, 1, 1)))
{{ c.signature() }} {
    {{ ptx.target_sm_90a() }}
    local uint4 memory[{{ tile.local_bytes // 16 }}] __attribute__((aligned(1024)));
    local char *const ring = (local char *)memory;
{{ c.locate_tile(tile.columns, tile.rows) }}
    const uint item = get_local_id(0), lane = item % 32, warp = item / 32;
    const int own_line = min(item / 8, {{ apart - 1 }}u);  // the compiler does not know that bound
    const int place = item % 8 * 16, own_place = staged_at(own_line, place);
{% if in_panels %}
    const int tap_bytes = p.parameter.channels * 2, depth = p.parameter.window_height * p.parameter.window_width * tap_bytes;
{% else %}
    const int depth = p.depth * 2;
{% endif %}
{% if tiling.gathers %}
    const uint per_tap = 0x80000000u / tap_bytes + 1, per_row = 0x80000000u / p.parameter.window_width + 1;  // to divide by multiplying
    global const char *corners[{{ 4 * high }}];
    uint outside[{{ 4 * high }}];  // a bit for each of 16 rows of taps, then for each column
    {{ each("k", 4 * high) }} {
        const Window window = window_at(windows + (y + min(line_of(k), rows - 1)) * p.stride[1].windows);
        corners[k] = source + window.corner;
        outside[k] = line_of(k) < rows ? ~(bits_between(window.top, window.bottom) | bits_between(window.left, window.right) << 16) : ~0u;
    }
{% else %}
    source += y * p.stride[1].source;
    uint in_source[{{ 4 * high }}];
    {{ each("k", 4 * high) }} in_source[k] = line_of(k) < rows ? line_of(k) * (uint)p.stride[1].source + place : NOWHERE;
{% endif %}
    weights += x * p.stride[0].weights;
    const uint column_stride = p.stride[0].weights;
    uint in_weights[{{ passes }}];
{% if by_level %}
{% set together = panel if in_panels else 1 %}
    const uint level_stride = {{ 2 * panel if in_panels else "p.depth_stride.weights" }};
    {{ each("k", passes) }} {
        const uint column = line_of(k) / 64 * 64 + place / 2, in_panel = column % {{ together }};
        in_weights[k] = column < columns ? level_of(k) * level_stride + (column - in_panel) * column_stride + in_panel * 2 : NOWHERE;
    }
{% else %}
    {{ each("k", passes) }} in_weights[k] = line_of(k) < columns ? line_of(k) * column_stride + place : NOWHERE;
{% endif %}
{% if not tiling.adds_rows %}
    const float own_addend = ((global const float *){{ "bias" if in_panels else "addend" }})[x + min((int)item, columns - 1)];
{% endif %}

    float sums[{{ high }}][{{ wide }}][4];
{{ add_products(raises=true) }}
{% if not tiling.adds_rows %}
    local float *const added = (local float *)(ring + {{ stages * stage }});
    if (item < {{ tile.columns }}) added[item] = own_addend;
{% endif %}
    float magnitudes[4] = {0}, lowering = 0x1p-{{ 2 * ptx.raised_bits[dtype] }}f;
    {{ each("i", high) }} {{ each("j", wide) }} {{ each("k", 4) }} {
        hold_sum(sums[i][j][k]);
        magnitudes[k] += fabs(sums[i][j][k]);
    }
    if (any_in_group(!(magnitudes[0] + magnitudes[1] + magnitudes[2] + magnitudes[3] < 0x1p120f))) {
        lowering = 1.0f;
{{ add_products(raises=false) }}
        barrier(CLK_LOCAL_MEM_FENCE);
    }

    // A warp's results pass through local memory, so that neighbours write neighbouring vectors.
{% set lines = (tile.columns * stored + 127) // 128 %}
{% set pitch = 128 * lines + 8 * stored %}
    local char *const results = ring + warp * {{ 16 * pitch }};
    {{ each("i", high) }} {
        const int top = i * {{ band }} + 16 * warp;
        {{ each("j", wide) }} {{ each("k", 2) }} {
            const int row = 8 * k + lane / 4, column = 8 * j + lane % 4 * 2;
{% if tiling.adds_rows %}
            const float2 more = *(global const float2 *)(addend + (y + min(top + row, rows - 1)) * p.stride[1].addend + (x + min(column, columns - 2)) * 4);
{% else %}
            const float2 more = *(local const float2 *)(added + column);
{% endif %}
            float2 pair = (float2)(sums[i][j][2 * k], sums[i][j][2 * k + 1]) * lowering + more;
{% for part in ("s0", "s1") if tiling.clamps %}
            pair.{{ part }} = clamp_keeping_nan(pair.{{ part }}, p.parameter.low, p.parameter.high);
{% endfor %}
            ((local {{ "uint" if stored == 2 else "float2" }} *)(results + row * {{ pitch }}))[column / 2] = {{ "pack_rounded(pair.s0, pair.s1)" if stored == 2 else "pair" }};
        }
        meet_in_warp();
        const int row = lane / 8, byte = lane % 8 * 16;
        uint4 words[{{ lines }}][4];
        {{ each("j", lines) }} {{ each("k", 4) }} words[j][k] = *(local const uint4 *)(results + (row + 4 * k) * {{ pitch }} + byte + 128 * j);
        global char *const at = output + (y + top + row) * p.stride[1].output + x * {{ stored }} + byte;
        {{ each("j", lines) }} {{ each("k", 4) }} if (top + row + 4 * k < rows && byte + 128 * j < columns * {{ stored }})
            *(global uint4 *)(at + 4 * k * p.stride[1].output + 128 * j) = words[j][k];
        meet_in_warp();
    }
}
