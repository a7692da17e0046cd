{# One row by 4-bit weights, on NVIDIA's matrix units for bytes. The inputs of each span of 32 levels become integers of
   four signed digits, which meet the bare codes. An input is then off by at most 2^-26 of its span's largest.

   A work-group takes a few strips of columns. A task is one strip over a piece of the depth, and each warp takes a run
   of tasks, strip by strip, so that it seldom needs new digits.

   The weights are the units' left factor, four spans at a time: member i of each quad of work-items brings the codes of
   span i. That span has columns 2i and 2i + 1 of the right factor to itself, so the same member gets its sums. #}
{% import "common.cl" as c with context %}
{% import "ptx.cl" as ptx with context %}
{% set each = ptx.each %}
{% set has_zero_points = "zero_points" in operands %}
{% set warps, strips = tiling.tile.warps, tiling.tile.strips %}
{% set span, run = primitive.span, primitive.run %}
{% set piece = 2 * run %}
{# Past the depth or the columns, the last ones are read again. #}
{% macro fetch_inputs(task) %}
        {{ each("i", 2) }} {
            const int level = min({{ task }} / {{ strips }} * {{ piece }} + quad * {{ span }}, depth - {{ span }}) + 8 * member + 4 * i;
            stored[i] = *(global const {{ operands.source.stored }}4 *)(source + level * {{ operands.source.itemsize }}L);
        }
{% endmacro %}
{% macro fetch_weights(task) %}
        {{ each("h", 2) }} {
            const long column = min({{ task }} % {{ strips }} * {{ strip }}, columns - 1 & -{{ strip }});
            const int level = min({{ task }} / {{ strips }} * {{ piece }} + h * {{ run }}, depth - {{ run }});
            {{ each("w", 4) }} next[h].words[w] = load_once(weights + column * p.stride[0].weights + level * {{ strip // 2 }}L + w * {{ 16 * strip }});
            next[h].scales = *(global const {{ operands.scales.stored }}4 *)(scales + column * p.stride[0].scales + (level >> block_shift) * {{ strip * operands.scales.itemsize }}L);
{% if has_zero_points %}
            next[h].zero_points = *(global const uint *)(zero_points + column * p.stride[0].zero_points + (level + member * {{ span }} >> block_shift) / 2 * {{ strip }}L);
{% endif %}
        }
{% endmacro %}
{{ c.plan() }}
{{ c.widener("source", 4) }}
{{ c.widener("scales", 4) }}
{{ c.storer("") }}
{{ ptx.multiplier("u8") }}
{{ ptx.byte_picker() }}
{{ ptx.in_warps() }}
{{ ptx.streaming_loader() }}
// Of four columns over one span, as they are stored.
typedef struct {
    uint4 words[4];
    {{ operands.scales.stored }}4 scales;
    uint zero_points;
} Span;

// Word i has digit i of each value. The carries, added and then flipped, make the lower digits signed.
uint4 digits_of(float4 values) {
    const uint4 words = (as_uint4(convert_int4_rte(values)) + 0x808080) ^ 0x808080;
    const uint low[] = {pick_bytes(words.s0, words.s1, 0x5140), pick_bytes(words.s2, words.s3, 0x5140)};
    const uint high[] = {pick_bytes(words.s0, words.s1, 0x7362), pick_bytes(words.s2, words.s3, 0x7362)};
    return (uint4)(pick_bytes(low[0], low[1], 0x5410), pick_bytes(low[0], low[1], 0x7632),
        pick_bytes(high[0], high[1], 0x5410), pick_bytes(high[0], high[1], 0x7632));
}

float add(float a, float b) { return a + b; }

__attribute__((reqd_work_group_size({{ group }}, 1, 1)))
{{ c.signature() }} {
    local float totals[{{ strips }}][{{ group }}];
    local uint4 digits[{{ warps }}][4][2][9];  // by word, column of the right factor and span; the spare one spreads them over the banks
    local float2 powers_and_sums[{{ warps }}][8];
{{ c.locate_tile(strips * strip, 1) }}
    const int item = get_local_id(0), warp = item / 32, quad = item % 32 / 4, member = item % 4;
    const int depth = p.depth, block_shift = 63 - clz(p.parameter.block), blocks_in_run = max({{ run }} >> block_shift, 1);
    weights += x * p.stride[0].weights + item % 32 * 16;
    scales += x * p.stride[0].scales + (quad * blocks_in_run + (member * {{ span }} >> block_shift)) * {{ 4 * operands.scales.itemsize }};
{% if has_zero_points %}
    zero_points += x * p.stride[0].zero_points + quad * 4;
{% endif %}
    const int tasks = (depth + {{ piece - 1 }}) / {{ piece }} * {{ strips }}, share = (tasks + {{ warps - 1 }}) / {{ warps }};
    const int begin = warp * share, end = min(begin + share, tasks);
    {{ operands.source.stored }}4 stored[2];
    Span next[2];
{{ fetch_inputs("begin") }}
{{ fetch_weights("begin") }}
    {{ each("i", strips) }} totals[i][item] = 0;
    _Pragma("unroll 1") for (int task = begin; task < end; task++) {
        const int first = task / {{ strips }} * {{ piece }};
        if (task == begin || task % {{ strips }} == 0) {
            // Each quad converts a span.
            const float8 inputs = first + quad * {{ span }} < depth ? (float8)(widen4_source(stored[0]), widen4_source(stored[1])) : 0;
            const float8 sizes = fabs(inputs);
            float largest = {{ c.across_lanes("fmax", "sizes", 8) }};
            float sum = {{ c.across_lanes("add", "inputs", 8) }};
            {{ each("i", 2) }} largest = fmax(largest, from_lane_across(largest, 1 << i)), sum += from_lane_across(sum, 1 << i);
            const uint power = max(as_uint(largest) & 0x7F800000, 0x800000u);
            const float8 under_two = inputs * as_float(0x7F000000 - power);
            // The odd codes stay in their high nibbles, where they count 16 times.
            const uint4 even = digits_of(under_two.even * 0x1p29f), odd = digits_of(under_two.odd * 0x1p25f);
            meet_in_warp();
            digits[warp][member][0][quad] = (uint4)(even.s0, odd.s0, even.s2, odd.s2);
            digits[warp][member][1][quad] = (uint4)(even.s1, odd.s1, even.s3, odd.s3);
            // An infinity has no digits, and makes the sum NaN.
            if (member == 0) powers_and_sums[warp][quad] = (float2)(as_float(power), sum + 0 * largest);
        }
        const Span now[] = {next[0], next[1]};
        if (task + 1 < end) {
            if ((task + 1) % {{ strips }} == 0)
{{ fetch_inputs("(task + 1)") }}
{{ fetch_weights("(task + 1)") }}
        }
        meet_in_warp();
        float4 products = 0;
        uint4 right = 0;
        {{ each("h", 2) }} {
            int sums[2][8] = {0};  // for the low two digits and the high two, of each column
            {{ each("w", 4) }} {
                if (quad / 2 == member) right = digits[warp][w][quad % 2][4 * h + member];
                const uint4 even = now[h].words[w] & 0x0F0F0F0F, odd = now[h].words[w] & 0xF0F0F0F0;
                const uint a[] = {even.s0, even.s1, odd.s0, odd.s1, even.s2, even.s3, odd.s2, odd.s3};
                const uint b[] = {right.s0, right.s1, right.s2, right.s3};
                {{ each("i", 2) }} {{ each("j", 2) }} mma(sums[j] + 4 * i, a + 4 * i, b + 2 * j);
            }
{% for name in ("low", "high") %}
{% set sums = "sums[%d]" % loop.index0 %}
            const float4 {{ name }} = (float4)({% for i in range(0, 8, 2) %}{{ sums }}[{{ i }}] + 256 * {{ sums }}[{{ i + 1 }}]{{ ", " if not loop.last }}{% endfor %});
{% endfor %}
{% if has_zero_points %}
            const int block = first + (4 * h + member) * {{ span }} >> block_shift;
            const float4 zero = convert_float4(as_uchar4(now[h].zero_points >> block % 2 * 4 & 0x0F0F0F0F));
{% else %}
            const float zero = {{ decoding.middle }};
{% endif %}
            const float2 power_and_sum = powers_and_sums[warp][4 * h + member];
            products += widen4_scales(now[h].scales) * ((low * 0x1p-29f + high * 0x1p-13f) * power_and_sum.s0 - zero * power_and_sum.s1);
        }
        // Member i ends with column i of its quad.
        const float2 kept = member & 2 ? products.hi : products.lo, given = member & 2 ? products.lo : products.hi;
        const float2 pair = kept + (float2)(from_lane_across(given.s0, 2), from_lane_across(given.s1, 2));
        totals[task % {{ strips }}][item] += (member & 1 ? pair.s1 : pair.s0) + from_lane_across(member & 1 ? pair.s0 : pair.s1, 1);
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    if (item < columns) {
        float total = 0;
        {{ each("i", warps) }} total += totals[item / {{ strip }}][{{ strip }} * i + item % {{ strip }}];
        store(output + (x + item) * {{ operands.output.itemsize }}, total);
    }
}
