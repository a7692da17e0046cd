{# A work-group takes a block of queries, and meets the keys a block at a time with an online softmax. Both products
   go through local memory, in squares. A work-item has a few queries, and four of their scores or results. #}
{% import "common.cl" as c with context %}
{% set across, queries = attention_block %}
{% set square = 4 * across %}
{% set own = queries * across // group %}
{% set pitch = across + 1 %}
{% set itemsize = operands.output.itemsize %}
{% set each_query = ('_Pragma("unroll") for' if gpu else "for") ~ " (int i = 0; i < %d; i++)" % own %}
{# Copies `rows` by `columns` elements of an operand into local memory, and fills the rest of `height` rows with 0. #}
{% macro stage(target, name, start, stride, rows, columns, height, transposed=false) %}
            for (int element = get_local_id(0); element < {{ height * square }}; element += {{ group }}) {
                const int row = element / {{ square }}, column = element % {{ square }};
                ((local float *){{ target }})[{{ "column * %d + row" % (4 * pitch) if transposed else "row * %d + column" % (4 * pitch) }}] =
                    row < {{ rows }} && column < {{ columns }} ? load_{{ name }}({{ start }} + row * {{ stride }} + column * {{ itemsize }}) : 0.0f;
            }
{% endmacro %}
{{ c.plan() }}
{% for name in ("query", "key", "value", "mask") %}
{{ c.loader(name, "") }}
{% endfor %}
{{ c.storer("") }}
{{ masked.define("") }}
{{ greater.define("") }}
{{ finite_shift.define("") }}
{{ weight.define("") }}
// Adds the products of the work-item's rows on the left and its four columns on the right.
void multiply(float4 *sums, local const float4 *left, local const float4 *right, int depth) {
    for (int level = 0; level < depth; level += 4, left++, right += {{ 4 * pitch }}) {
        const float4 b0 = right[0], b1 = right[{{ pitch }}], b2 = right[{{ 2 * pitch }}], b3 = right[{{ 3 * pitch }}];
        {{ each_query }} {
            const float4 a = left[i * {{ pitch }}];
            sums[i] = sums[i] + a.s0 * b0 + a.s1 * b1 + a.s2 * b2 + a.s3 * b3;
        }
    }
}

{{ c.signature() }} {
    // The spare vector in each row spreads the rows over the banks.
    local float4 left[{{ queries * pitch }}], right[{{ square * pitch }}];
    local float shared[{{ queries * across }}];
{{ c.locate() }}
    const uint lane = get_local_id(0) % {{ across }}, top = get_local_id(0) / {{ across }} * {{ own }};
    // The same for the whole work-group, as the bounds of the loops with barriers must be.
    const long first_query = get_group_id(0) % (p.axis[0].extent / {{ group }}) * {{ queries }};
    const int count = min(p.parameter.queries - first_query, {{ queries }}L);
    const long seen = min(first_query + count + p.parameter.diagonal, p.depth);
    query += first_query * p.stride[0].query;
    for (long first_column = 0; first_column < p.parameter.width; first_column += {{ square }}) {
        const int width = min(p.parameter.width - first_column, {{ square }}L);
        float4 sums[{{ own }}];
        float greatest[{{ own }}], totals[{{ own }}];
        {{ each_query }} sums[i] = 0.0f, greatest[i] = -INFINITY, totals[i] = 0.0f;
        for (long first_key = 0; first_key < seen; first_key += {{ square }}) {
            const int keys = min(seen - first_key, {{ square }}L);
            float4 products[{{ own }}];
            {{ each_query }} products[i] = 0.0f;
            for (long level = 0; level < p.parameter.head_size; level += {{ square }}) {
                const int depth = min(p.parameter.head_size - level, {{ square }}L);
{{ stage("left", "query", "query + level * %d" % itemsize, "p.stride[0].query", "count", "depth", queries) }}
{{ stage("right", "key", "key + first_key * p.depth_stride.key + level * %d" % itemsize, "p.depth_stride.key", "keys", "depth", square, true) }}
                barrier(CLK_LOCAL_MEM_FENCE);
                multiply(products, left + top * {{ pitch }}, right + lane, depth);
                barrier(CLK_LOCAL_MEM_FENCE);
            }
            {{ each_query }} {
                const long position = first_query + min((int)top + i, count - 1);
                const long last_key = min(position + p.parameter.diagonal, p.depth - 1), k = first_key + 4 * lane;
                global const char *at = mask + position * p.stride[0].mask + k * p.depth_stride.mask;
{% for j in range(4) %}
                products[i].s{{ j }} = k + {{ j }} > last_key ? -INFINITY : {{ masked.call("", score="products[i].s%d * p.parameter.scale" % j, mask="load_mask(at + %d * p.depth_stride.mask)" % j) }};
{% endfor %}
                shared[(top + i) * {{ across }} + lane] = greater(greater(products[i].s0, products[i].s1), greater(products[i].s2, products[i].s3));
            }
            barrier(CLK_LOCAL_MEM_FENCE);
            {{ each_query }} {
                const float earlier = greatest[i];
                for (int other = 0; other < {{ across }}; other++) greatest[i] = greater(greatest[i], shared[(top + i) * {{ across }} + other]);
                const float shift = finite_shift(greatest[i]), factor = weight(earlier - shift);
                const float4 weights = (float4)({% for j in range(4) %}weight(products[i].s{{ j }} - shift){{ ", " if not loop.last }}{% endfor %});
                left[(top + i) * {{ pitch }} + lane] = weights;
                totals[i] = totals[i] * factor + (weights.s0 + weights.s1 + weights.s2 + weights.s3);
                sums[i] *= factor;
                products[i] = 0.0f;
            }
{{ stage("right", "value", "value + first_key * p.depth_stride.value + first_column * %d" % itemsize, "p.depth_stride.value", "keys", "width", square) }}
            barrier(CLK_LOCAL_MEM_FENCE);
            multiply(products, left + top * {{ pitch }}, right + lane, keys);
            {{ each_query }} sums[i] += products[i];
            barrier(CLK_LOCAL_MEM_FENCE);
        }
        {{ each_query }} shared[(top + i) * {{ across }} + lane] = totals[i];
        barrier(CLK_LOCAL_MEM_FENCE);
        {{ each_query }} {
            float total = 0.0f;
            for (int other = 0; other < {{ across }}; other++) total += shared[(top + i) * {{ across }} + other];
            global char *at = output + (first_query + top + i) * p.stride[0].output + (first_column + 4 * lane) * {{ itemsize }};
{% for j in range(4) %}
            if (top + i < count && 4 * lane + {{ j }} < width) store(at + {{ j * itemsize }}, sums[i].s{{ j }} / total);
{% endfor %}
        }
        barrier(CLK_LOCAL_MEM_FENCE);
    }
}
