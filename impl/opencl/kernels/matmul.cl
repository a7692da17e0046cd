{# A square work-group stages tiles of both operands in local memory, and each work-item sums 4 x 4 outputs.
   Bytes are multiplied as floats too: a tile's sums stay below 2^24, so they are exact. #}
{% import "common.cl" as c with context %}
{% set integer = operands[1].dtype == "s8" %}
{% set tile, slab = 4 * side, 32 %}
{% set loads = tile * slab // (side * side) %}
{% set unrolled = '_Pragma("unroll") for' if aligned else "for" %}
{% set each_output = '_Pragma("unroll") for (int i = 0; i < 4; i++) _Pragma("unroll") for (int j = 0; j < 4; j++)' %}
{{ c.plan() }}
{{ c.loader(1, "") }}
{{ c.storer("") }}
// This work-item's elements of one slab. Rows past the edge repeat the last, and depth past the end is zero.
void fetch(float *held, global const char *matrix, long stride, long first, long rows, long level, long depth) {
    {{ unrolled }} (int k = 0; k < {{ loads }}; k++) {
        const uint element = get_local_id(0) + k * {{ side * side }};
        const long row = min(first + element / {{ slab }}, rows - 1), column = level + element % {{ slab }};
        held[k] = column < depth ? load1_(matrix + row * stride + column * {{ operands[1].size }}) : 0;
    }
}

{{ c.signature() }} {
    // The spare vector in each row spreads the rows over the banks.
    local float4 left[{{ tile }}][{{ slab // 4 + 1 }}], right[{{ tile }}][{{ slab // 4 + 1 }}];
    const long rows = p.ints[0], columns = p.ints[1];
    uint tile_row = get_group_id(0);
    const long x = peel(&tile_row, p.axis[0]) * {{ tile }}L, y = tile_row * {{ tile }}L;
    const uint across = get_local_id(0) % {{ side }}, down = get_local_id(0) / {{ side }};
    x1 += p.offset[1];
    x2 += p.offset[2];
    {{ operands[0].register }} totals[4][4];
    {{ each_output }} totals[i][j] = 0;
    float next_left[{{ loads }}], next_right[{{ loads }}];
    fetch(next_left, x1, p.stride[1][1], y, rows, 0, p.depth);
    fetch(next_right, x2, p.stride[0][2], x, columns, 0, p.depth);
    for (long level = 0; level < p.depth; level += {{ slab }}) {
        {{ unrolled }} (int k = 0; k < {{ loads }}; k++) {
            const uint element = get_local_id(0) + k * {{ side * side }};
            ((local float *)left[element / {{ slab }}])[element % {{ slab }}] = next_left[k];
            ((local float *)right[element / {{ slab }}])[element % {{ slab }}] = next_right[k];
        }
        barrier(CLK_LOCAL_MEM_FENCE);
        fetch(next_left, x1, p.stride[1][1], y, rows, level + {{ slab }}, p.depth);
        fetch(next_right, x2, p.stride[0][2], x, columns, level + {{ slab }}, p.depth);
        float sums[4][4];
        {{ each_output }} sums[i][j] = 0;
        {{ unrolled }} (int k = 0; k < {{ slab // 4 }}; k++) {
            {{ each_output }} {
                const float4 a = left[down + i * {{ side }}][k], b = right[across + j * {{ side }}][k];
                sums[i][j] = sums[i][j] + a.s0 * b.s0 + a.s1 * b.s1 + a.s2 * b.s2 + a.s3 * b.s3;
            }
        }
        {{ each_output }} totals[i][j] += ({{ operands[0].register }})sums[i][j];
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    {{ each_output }} {
        const long row = y + down + i * {{ side }}, column = x + across + j * {{ side }};
        if (row < rows && column < columns) {
            {{ operands[0].register }} total = totals[i][j];
{% if not integer %}
            total += *(global const float *)(x3 + p.offset[3] + row * p.stride[1][3] + column * 4);
            total = total < p.floats[0] ? p.floats[0] : total;
            total = total > p.floats[1] ? p.floats[1] : total;
{% endif %}
            store(x0 + p.offset[0] + row * p.stride[1][0] + column * {{ operands[0].size }}, total);
        }
    }
}
