{# A work-group stages slabs of both operands in local memory. Each work-item sums 8 x 8 outputs over a quarter
   of every slab, which halves the local reads of a smaller block; the quarters are added at the end. #}
{% import "common.cl" as c with context %}
{% set tile, slab, items = 8 * side, 32, 4 * side * side %}
{% set pitch = slab // 4 + 1 %}
{% set loads = tile * slab // items %}
{% set number = operands[0].register %}
{% set unrolled = '_Pragma("unroll") for' if gpu else "for" %}
{% set each_output = unrolled ~ " (int i = 0; i < 8; i++) " ~ unrolled ~ " (int j = 0; j < 8; j++)" %}
{% set each_load = unrolled ~ " (uint k = 0, element = get_local_id(0); k < %d; k++, element += %d)" % (loads, items) %}
{{ c.plan() }}
{{ c.loader(1, "") }}
{{ c.storer("") }}
// This work-item's elements of one slab; zero outside the matrix.
void fetch({{ number }} *held, global const char *corner, long stride, int rows, int depth) {
    {{ each_load }} {
        const int row = element / {{ slab }}, level = element % {{ slab }};
        held[k] = row < rows && level < depth ? load1_(corner + row * stride + level * {{ operands[1].size }}) : 0;
    }
}

{{ c.signature() }} {
    // The spare vector in each row spreads the rows over the banks.
    local {{ number }}4 staged[2 * {{ tile * pitch }}];
    local {{ number }} *scalars = (local {{ number }} *)staged;
    uint tile_row = get_group_id(0);
    const long x = peel(&tile_row, p.axis[0]) * {{ tile }}L, y = tile_row * {{ tile }}L;
    const int rows = min(p.ints[0] - y, {{ tile }}L), columns = min(p.ints[1] - x, {{ tile }}L), depth = p.depth;
    const uint across = get_local_id(0) % {{ side }}, down = get_local_id(0) / {{ side }} % {{ side }};
    const uint quarter = get_local_id(0) / {{ side * side }};
    x1 += p.offset[1] + y * p.stride[1].of[1];
    x2 += p.offset[2] + x * p.stride[0].of[2];
    {{ number }} sums[8][8], left[{{ loads }}], right[{{ loads }}];
    {{ each_output }} sums[i][j] = 0;
    fetch(left, x1, p.stride[1].of[1], rows, depth);
    fetch(right, x2, p.stride[0].of[2], columns, depth);
    for (int level = {{ slab }}; level < depth + {{ slab }}; level += {{ slab }}) {
        {{ each_load }} {
            const uint place = element / {{ slab }} * {{ 4 * pitch }} + element % {{ slab }};
            scalars[place] = left[k];
            scalars[place + {{ 4 * pitch * tile }}] = right[k];
        }
        barrier(CLK_LOCAL_MEM_FENCE);
        fetch(left, x1 + level * {{ operands[1].size }}, p.stride[1].of[1], rows, depth - level);
        fetch(right, x2 + level * {{ operands[1].size }}, p.stride[0].of[2], columns, depth - level);
        {{ unrolled }} (int k = 0; k < {{ slab // 16 }}; k++) {
            {{ each_output }} {
                const {{ number }}4 a = staged[(down + i * {{ side }}) * {{ pitch }} + 4 * k + quarter];
                const {{ number }}4 b = staged[({{ tile }} + across + j * {{ side }}) * {{ pitch }} + 4 * k + quarter];
                sums[i][j] = sums[i][j] + a.s0 * b.s0 + a.s1 * b.s1 + a.s2 * b.s2 + a.s3 * b.s3;
            }
        }
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    for (uint turn = 0; turn < 4; turn++) {
        if (quarter == turn) {
            {{ each_output }} {
                const uint place = (down + i * {{ side }}) * {{ tile + side }} + across + j * {{ side }};
                scalars[place] = turn ? scalars[place] + sums[i][j] : sums[i][j];
            }
        }
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    {{ unrolled }} (int k = 0; k < {{ tile * tile // items }}; k++) {
        const int row = (get_local_id(0) + k * {{ items }}) / {{ tile }}, column = (get_local_id(0) + k * {{ items }}) % {{ tile }};
        if (row < rows && column < columns) {
            {{ number }} total = scalars[row * {{ tile + side }} + column];
{{ c.finish_product("x3 + p.offset[3] + (y + row) * p.stride[1].of[3] + (x + column) * 4") }}
            store(x0 + p.offset[0] + (y + row) * p.stride[1].of[0] + (x + column) * {{ operands[0].size }}, total);
        }
    }
}
