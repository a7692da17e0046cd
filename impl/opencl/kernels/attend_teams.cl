{# Attention of a few queries in f32, which would leave most rows of the matrix units empty. A team of work-items within
   a warp takes every so many keys, with an online softmax. Each member holds eight elements of each query and each sum.

   A member's place j is for query `own ^ j`. So exchanges between members need not choose what to send, and each ends
   with the score of its own query. #}
{% import "common.cl" as c with context %}
{% import "partials.cl" as partial with context %}
{% import "ptx.cl" as ptx %}
{% from "ptx.cl" import each %}
{% set tile = tiling.tile %}
{% set members, quads, pitch = tile.members, partial.quads, partial.pitch %}
{{ c.plan() }}
{{ partial.definitions() }}
// A member's elements of a row, or zeros past its length.
float8 part_of(global const char *row, int member, int length) {
    global const float4 *quads = (global const float4 *)row + member;
    return (float8)(length >= {{ 4 * members }} || 4 * member < length ? quads[0] : 0,
        length == {{ 8 * members }} || 4 * (member + {{ members }}) < length ? quads[{{ members }}] : 0);
}

float of_place(float value, uint j) { return j ? from_lane_across(value, j) : value; }

__attribute__((reqd_work_group_size({{ tile.items }}, 1, 1)))
{{ c.signature() }} {
    local float4 lines[{{ tile.slices * tile.queries * pitch }}];
{{ partial.locate() }}
    const int member = get_local_id(0) % {{ members }}, team = get_local_id(0) / {{ members }}, own = member % {{ tile.queries }};
    const int position = min(first_query + own, last_query), last_seen = min(position + diagonal, last);
    float8 queries[{{ tile.queries }}], sums[{{ tile.queries }}];
    {{ each("j", tile.queries) }} {
        queries[j] = part_of(query + min(first_query + (own ^ j), last_query) * p.stride[0].query, member, {{ tiling.head_size }});
        sums[j] = 0.0f;
    }
    float greatest = -INFINITY, total = 0.0f;
    const int end = min(first_query + count + diagonal, last + 1);
    _Pragma("unroll 1") for (int first = piece * {{ tile.slices * tile.keys }}; first < end; first += pieces * {{ tile.slices * tile.keys }}) {
        float8 keys[{{ tile.keys }}], values[{{ tile.keys }}];
        {{ each("k", tile.keys) }} {
            const int at = min(first + k * {{ tile.slices }} + team, last);  // past the end it is read again, and hidden
            keys[k] = part_of(key + at * p.depth_stride.key, member, {{ tiling.head_size }});
            values[k] = part_of(value + at * p.depth_stride.value, member, {{ tiling.width }});
        }
        float scores[{{ tile.keys }}], most = greatest;
        {{ each("k", tile.keys) }} {
            const int at = first + k * {{ tile.slices }} + team;
            float dots[{{ tile.queries }}];
            {{ each("j", tile.queries) }} dots[j] = {% for i in range(8) %}keys[k].s{{ i }} * queries[j].s{{ i }}{{ " + " if not loop.last }}{% endfor %};
{% for bit in (2, 1) if bit < tile.queries %}
            {{ each("j", bit) }} dots[j] += from_lane_across(dots[j + {{ bit }}], {{ bit }});
{% endfor %}
{% for bit in (1, 2, 4, 8) if tile.queries <= bit < members %}
            dots[0] += from_lane_across(dots[0], {{ bit }});
{% endfor %}
            float score = dots[0] * p.parameter.scale;
{% if tiling.has_mask %}
            score = {{ masked.call("", score="score", mask="load_mask(mask + position * p.stride[0].mask + min(at, last) * p.depth_stride.mask)") }};
{% endif %}
            scores[k] = at > last_seen ? -INFINITY : score;
            most = fmax(most, scores[k]);
        }
        const float earlier = greatest;
        greatest = most;
        const float shift = finite_shift(greatest), shrink = weight(earlier - shift);
        float shrinks[{{ tile.queries }}];
        bool has_grown = false;
        {{ each("j", tile.queries) }} shrinks[j] = of_place(shrink, j), has_grown |= shrinks[j] != 1.0f;
        if (has_grown) {{ each("j", tile.queries) }} sums[j] *= shrinks[j];
        total *= shrink;
        {{ each("k", tile.keys) }} {
            const float own_weight = weight(scores[k] - shift);
            total += own_weight;
            {{ each("j", tile.queries) }} sums[j] += of_place(own_weight, j) * values[k];
        }
    }

    {{ each("j", tile.queries) }} {
        local float4 *line = lines + (team * {{ tile.queries }} + (own ^ j)) * {{ pitch }};
        if (member < {{ quads }}) line[member] = sums[j].lo;
        if (member + {{ members }} < {{ quads }}) line[member + {{ members }}] = sums[j].hi;
        if (j == 0 && member == own) line[{{ quads }}] = (float4)(greatest, total, 0.0f, 0.0f);
    }
{{ partial.merge_slices(tile.queries, "line") }}
{{ partial.merge_pieces() }}
}
