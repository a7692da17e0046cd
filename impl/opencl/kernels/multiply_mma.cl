{# Matrix products and convolutions on NVIDIA's matrix units. Slabs of both operands stream through a ring of stages in
   local memory. Each warp sums a block of the tile over a slice of every slab, and the slices are added at the end. #}
{% import "common.cl" as c with context %}
{% import "ptx.cl" as ptx %}
{% from "ptx.cl" import each %}
{% import "sliding.cl" as s with context %}
{% import "sliding_bytes.cl" as b with context %}
{% set tile, unit, lanes = tiling.tile, tiling.unit, 4 if tiling.stores_vectors else "" %}
{% set itemsize = operands.source.itemsize %}
{% set on_bytes, in_panels = itemsize == 1, "windows" in operands %}
{% set number = "int" if on_bytes else "float" %}
{# Weights that are contiguous along the columns come as levels of the depth: of halves, or else of words. #}
{% set by_level = in_panels or primitive.name == "outer" %}
{% set cell = 2 if itemsize == 2 else 4 %}
{% set in_words = by_level and cell == 4 %}
{% set weights_unit = 16 if in_panels else unit %}
{% set right_width = tile.columns * cell if by_level else tile.slab %}
{% set stage = (tile.rows + tile.columns) * tile.slab %}
{# A warp's block, in products of 16 rows by 8 columns, and its steps of 32 bytes through a slab. #}
{% set high, wide, steps = tile.rows // tile.down // 16, tile.columns // tile.across // 8, tile.slab // tile.slices // 32 %}
{% set pitch = tile.columns + (4 if in_words else 8) %}
{% set band = 16 * tile.down %}

{# Where a byte lies in staged lines of `width` bytes. Its vectors are shuffled, so that lines which are read together use different banks. #}
{% macro staged_at(line, byte, width, in_words=false) -%}
{% set shuffle = "% 4 * 32" if in_words else "% 8 * 16" if width > 64 else "/ 2 % 4 * 16" %}
(({{ line }}) * {{ width }} + (({{ byte }}) ^ (({{ line }}) {{ shuffle }})))
{%- endmacro %}

{# The work-item copies the same place of every so many lines. `caller(line)` copies to `to`, for the line so far from its first. #}
{% macro each_line(start, lines, width, unit, in_words=false) %}
{% set across = width // unit %}
{% for line in range(0, lines, tile.items // across) %}
        {
            local char *to = {{ start }} + {{ staged_at("item / %d + %d" % (across, line % 8), "item %% %d * %d" % (across, unit), width, in_words) }} + {{ line // 8 * 8 * width }};
{{ caller(line) }}
        }
{% endfor %}
{% endmacro %}

{% macro fetch_rows(start, name, stride, count, lines) %}
        global const char *next_{{ name }} = {{ name }} + first;
{% call(line) each_line(start, lines, tile.slab, unit) %}
            copy{{ unit }}(to, next_{{ name }}, first + place < depth && own_line + {{ line }} < {{ count }});
            next_{{ name }} += {{ tile.items * unit // tile.slab }} * p.{{ stride }}.{{ name }};
{% endcall %}
{% endmacro %}

{# Starts to copy the slab that begins `first` bytes into the depth. #}
{% macro fetch() %}
    if (first < depth) {
{% if tiling.gathers %}
{% for part in range(0, 16, unit) %}
    {
        const uint level = first + place + {{ part }}, tap = mul_hi(2 * level, per_tap);
        const int i = mul_hi(2 * tap, per_row), j = tap - i * p.parameter.window_width;
        global const char *at = source + (i * p.parameter.row_step + j * p.parameter.column_step + (level - tap * tap_bytes));
{% call(line) each_line("filled", tile.rows, tile.slab, 16) %}
{% set window = "window[%d]" % (line * tile.slab // 16 // tile.items) %}
            const bool inside = {{ s.is_inside(window, "i", "j") }};
{% if on_bytes %}
            if (level < depth && !inside) *(local uint{{ unit // 4 if unit > 4 }} *)(to + {{ part }}) = (p.parameter.zero_point & 0xFF) * 0x01010101u;
            else
{% endif %}
            copy{{ unit }}(to + {{ part }}, at + {{ window }}.corner, level < depth && inside);
{% endcall %}
    }
{% endfor %}
{% else %}
{{ fetch_rows("filled", "source", "stride[1]", "rows", tile.rows) }}
{% endif %}
{% if by_level %}
{% call(line) each_line("filled + %d" % (tile.rows * tile.slab), tile.slab // cell, right_width, weights_unit, in_words) %}
            copy{{ weights_unit }}(to, next_level, first + (own_level + {{ line }}) * {{ cell }} < depth && own_column < columns);
            next_level += {{ tile.items * weights_unit // right_width }} * level_stride;
{% endcall %}
{% else %}
{{ fetch_rows("filled + %d" % (tile.rows * tile.slab), "weights", "stride[0]", "columns", tile.columns) }}
{% endif %}
    }
    end_copies();
{% endmacro %}

{# Loads the warp's operands of one step. #}
{% macro load_step(step) %}
    {
        const uint byte = (slice * {{ steps }} + {{ step }}) * 32;
        local const char *left = read + {{ staged_at("16 * down + lane % 16", "byte + lane / 16 * 16", tile.slab) }};
        local const char *right = read + {{ tile.rows * tile.slab }};
        {{ each("i", high) }} load_matrices(next_left[i], left + i * {{ band * tile.slab }});
{% if in_words %}
        // A vector has one column of each of four products, so their columns are interleaved.
        {{ each("j", wide // 4) }} {{ each("k", 2) }} {
            const uint4 words = *(local const uint4 *)(right + {{ staged_at("lane % 4", "(corner + 32 * j) * 4 + lane / 4 * 16", right_width, true) }} + (byte / 4 + 4 * k) * {{ right_width }});
{% for j in range(4) %}
            next_right[8 * j + {{ 2 * j }} + k] = words.s{{ j }};
{% endfor %}
        }
{% elif by_level %}
        {{ each("j", wide // 2) }}
            load_transposed(next_right + 4 * j, right + {{ staged_at("lane % 16", "(corner + 16 * j) * 2 + lane / 16 * 16", right_width) }} + byte / 2 * {{ right_width }});
{% else %}
        right += {{ staged_at("lane / 16 * 8 + lane % 8", "byte + lane / 8 % 2 * 16", tile.slab) }} + corner * {{ tile.slab }};
        {{ each("j", wide // 2) }} load_matrices(next_right + 4 * j, right + j * {{ 16 * tile.slab }});
{% endif %}
    }
{% endmacro %}

{# Sums the whole depth. `prepare` makes a factor of a word, and `multiply` adds a product. #}
{% macro add_products(prepare, multiply) %}
    {{ each("i", high) }} {{ each("j", wide + 1) }} {{ each("k", 4) }} sums[i][j][k] = 0;
    uint next_left[{{ high }}][4], next_right[{{ 2 * wide }}];
    int first = 0;
{% if by_level %}
    global const char *next_level = weights;
{% endif %}
    local char *read = ring;
    _Pragma("unroll 1") for (local char *filled = ring; first < {{ tile.stages * tile.slab }}; first += {{ tile.slab }}, filled += {{ stage }}) {
{{ fetch() }}
    }
    await_copies({{ tile.stages - 1 }});
    barrier(CLK_LOCAL_MEM_FENCE);
{{ load_step(0) }}
    _Pragma("unroll 1") for (; first < depth + {{ tile.stages * tile.slab }}; first += {{ tile.slab }}) {
        Factor left[{{ high }}][4], right[{{ 2 * wide }}];
{% for step in range(steps) %}
        {{ each("i", high) }} {{ each("k", 4) }} left[i][k] = {{ prepare }}(next_left[i][k]);
        {{ each("j", 2 * wide) }} right[j] = {{ prepare }}(next_right[j]);
{% if loop.last %}
        // All of this slab is in registers, so its stage is free.
        await_copies({{ tile.stages - 2 }});
        barrier(CLK_LOCAL_MEM_FENCE);
        local char *filled = read;
        read = read == ring + {{ (tile.stages - 1) * stage }} ? ring : read + {{ stage }};
{% endif %}
{{ load_step((step + 1) % steps) }}
{{ fetch() if loop.last }}
        {{ each("i", high) }} {{ each("j", wide) }} {{ multiply }}(sums[i][j], left[i], right + 2 * j);
{% if tiling.sums_codes %}
        {{ each("i", high) }} mma(sums[i][{{ wide }}], left[i], ones);
{% endif %}
{% endfor %}
    }
    await_copies(0);
{% endmacro %}

{% macro addends(row) -%}
{% if lanes %}(float4){% endif %}({% for k in range(lanes or 1) %}*(global const float *)(addend + {{ row }} * p.stride[1].addend + (x + column + {{ k }}) * 4){{ ", " if not loop.last }}{% endfor %})
{%- endmacro %}
{{ c.plan() }}
{{ ptx.copies([unit, weights_unit]) }}
{{ ptx.matrix_loader("load_matrices") }}
{{ ptx.matrix_loader("load_transposed", transposed=true) }}
{{ ptx.multiplier(operands.source.dtype) }}
{{ ptx.without_subnormals(operands.source.dtype) if itemsize == 2 }}
{{ c.storer(lanes) }}
{% if in_panels %}
{{ s.windows() }}
{{ c.loader("bias", lanes) }}
{% endif %}
{% if on_bytes %}
{{ requantize.define(lanes) }}
{% else %}
{{ ptx.clamp() }}
{% endif %}
__attribute__((reqd_work_group_size({{ tile.items }}, 1, 1)))
{{ c.signature() }} {
{% if tile.is_roomy %}
    {{ ptx.target_sm_90a() }}
{% endif %}
    local uint4 memory[{{ [tile.stages * stage, tile.slices * band * pitch * 4]|max // 16 }}] __attribute__((aligned(128)));
    local char *const ring = (local char *)memory;
{{ c.locate_tile(tile.columns, tile.rows) }}
    const uint item = get_local_id(0), lane = item % 32, warp = item / 32;
    const uint slice = warp / {{ tile.across * tile.down }}, down = warp / {{ tile.across }} % {{ tile.down }};
    const uint corner = warp % {{ tile.across }} * {{ 8 * wide }};  // the warp's first column
{% set across = tile.slab // (16 if tiling.gathers else unit) %}
    const int own_line = item / {{ across }}, place = item % {{ across }} * {{ tile.slab // across }};
{% if in_panels %}
    const int tap_bytes = p.parameter.channels * {{ itemsize }}, depth = p.parameter.window_height * p.parameter.window_width * tap_bytes;
{% else %}
    const int depth = p.depth * {{ itemsize }};
{% endif %}
{% if tiling.gathers %}
    const uint per_tap = 0x80000000u / tap_bytes + 1, per_row = 0x80000000u / p.parameter.window_width + 1;  // to divide by multiplying
    Window window[{{ tile.rows * across // tile.items }}];
    {{ each("k", tile.rows * across // tile.items) }} {
        const long pixel = y + min(own_line + k * {{ tile.items // across }}, rows - 1);
        window[k] = window_at(windows + pixel * p.stride[1].windows);
    }
{% else %}
    source += (y + own_line) * p.stride[1].source + place;
{% endif %}
{% if by_level %}
    const int own_level = item / {{ right_width // weights_unit }}, own_column = item % {{ right_width // weights_unit }} * {{ weights_unit // cell }};
{% if in_panels %}
    const long level_stride = {{ panel * cell }};
    weights += (x + own_column / {{ panel }} * {{ panel }}) * p.stride[0].weights + own_column % {{ panel }} * {{ cell }} + own_level * level_stride;
{% else %}
    const long level_stride = p.depth_stride.weights;
    weights += (x + own_column) * {{ cell }} + own_level * level_stride;
{% endif %}
{% else %}
    weights += (x + own_line) * p.stride[0].weights + place;
{% endif %}

{% if tiling.sums_codes %}
    const uint ones[2] = {0x01010101, 0x01010101};  // one more product gives each row's sum of codes
{% endif %}
    Sum sums[{{ high }}][{{ wide + 1 }}][4];
{% if itemsize == 2 %}
    // The units align a sum by its terms' exponents, which overstate a subnormal factor. So all factors are raised until
    // they are normal. If that overflows, the tile is done again with wider ones.
{{ add_products("raised", "mma") }}
    float magnitude = 0.0f, lowering = 0x1p-{{ 2 * ptx.raised_bits[operands.source.dtype] }}f;
    {{ each("i", high) }} {{ each("j", wide) }} {{ each("k", 4) }} magnitude += fabs(sums[i][j][k]);
    if (any_in_group(!(magnitude < 0x1p120f))) {
        lowering = 1.0f;
{{ add_products("factor", "mma_widened") }}
    }
{% else %}
{{ add_products("factor", "mma") }}
{% endif %}

    // The sums pass through local memory, a band of rows at a time, so that neighbours write neighbouring outputs.
    local {{ number }} *const totals = (local {{ number }} *)memory;
{% set across = tile.columns // (lanes or 1) %}
    const int own = item % {{ across }} * {{ lanes or 1 }}, column = min(own, columns - {{ lanes or 1 }});
{% if on_bytes %}
{{ c.read_parameters() }}
{% elif in_panels %}
    const float{{ lanes }} added = load{{ lanes }}_bias(bias + (x + column) * 4);
{% elif not tiling.adds_rows %}
    const float{{ lanes }} added = {{ addends(0) }};
{% endif %}
    output += y * p.stride[1].output + (x + column) * {{ operands.output.itemsize }};
    {{ each("i", high) }} {
        const int top = i * {{ band }};
        barrier(CLK_LOCAL_MEM_FENCE);
        {{ each("k", 2) }} {
            local {{ number }} *line = totals + (slice * {{ band }} + 16 * down + 8 * k + lane / 4) * {{ pitch }};
{% if in_words %}
            {{ each("j", wide // 4) }} {{ each("m", 2) }}
                *(local {{ number }}4 *)(line + corner + 32 * j + lane % 4 * 8 + 4 * m) = ({{ number }}4)({% for j in range(4) %}({{ number }})sums[i][4 * j + {{ j }}][2 * k + m]{{ ", " if not loop.last }}{% endfor %});
{% else %}
            {{ each("j", wide) }}
                *(local {{ number }}2 *)(line + corner + 8 * j + lane % 4 * 2) = ({{ number }}2)(({{ number }})sums[i][j][2 * k], ({{ number }})sums[i][j][2 * k + 1]);
{% endif %}
{% if tiling.sums_codes %}
            if (corner == 0 && lane % 4 == 0) line[{{ tile.columns }}] = sums[i][{{ wide }}][2 * k];
{% endif %}
        }
        barrier(CLK_LOCAL_MEM_FENCE);
{% set apart = tile.items // across %}
{% set count = (band + apart - 1) // apart %}
        // Past the edge, results are computed too, so that no branch holds up the loads.
        {{ number }}{{ lanes }} results[{{ count }}];
        {{ each("k", count) }} {
            local const {{ number }} *line = totals + (item / {{ across }} + k * {{ apart }}){{ " %% %d" % band if apart > band }} * {{ pitch }};
            {{ number }}{{ lanes }} total = *(local const {{ number }}{{ lanes }} *)(line + own);
            {{ each("m", tile.slices - 1) }} total += *(local const {{ number }}{{ lanes }} *)(line + (m + 1) * {{ band * pitch }} + own);
{% if on_bytes %}
{% set filter = "(x + column) / %d" % (lanes or 1) %}
            uint{{ lanes }} products = as_uint{{ lanes }}(total);
{% if tiling.sums_codes %}
            {{ each("m", tile.slices) }} products -= as_uint(line[m * {{ band * pitch }} + {{ tile.columns }}]) * {{ b.field("zero_point", filter, lanes) }};
{% endif %}
            results[k] = {{ b.result("products", filter, lanes) }};
{% else %}
            total = total{{ " * lowering" if itemsize == 2 }} + {{ addends("(y + min(top + (int)item / %d + k * %d, rows - 1))" % (across, apart)) if tiling.adds_rows else "added" }};
            results[k] = (float{{ lanes }})({% for k in range(lanes or 1) %}clamp_keeping_nan(total{{ ".s%d" % k if lanes }}, p.parameter.low, p.parameter.high){{ ", " if not loop.last }}{% endfor %});
{% endif %}
        }
        const int lines = own < columns ? min(rows - top, {{ band }}) - (int)item / {{ across }} : 0;
        global char *at = output + (top + item / {{ across }}) * p.stride[1].output;
        {{ each("k", count) }} if (k * {{ apart }} < lines) store{{ lanes }}(at + k * {{ apart }} * p.stride[1].output, results[k]);
    }
}
