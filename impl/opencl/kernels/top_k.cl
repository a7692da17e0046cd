{# Each work-item of a row finds the best two keys of its share, and a round takes the best of all. Once a share has no
   known key left, all work-items look through it, a piece each. The next round's join also finds its new best. #}
{% import "common.cl" as c with context %}
{% set n = lanes if lanes > 1 else "" %}
{% set bits, number = operands.source.bits, operands.source.register %}
{{ c.plan() }}
{{ c.loader("source", n) }}
{{ order.define("") }}
{{ key.define("") }}
{{ key_position.define("") }}
{{ c.shuffle("long2", 4) }}
{{ number }} greater({{ number }} a, {{ number }} b) { return a > b{{ " || a != a" if number == "float" }} ? a : b; }

// The two vectors with the greatest elements. This takes far less arithmetic than a key for each element.
int2 best_vectors(global const char *source, int first, int last, int step) {
    int best = INT_MIN, second = INT_MIN, best_at = first, second_at = first;
    {{ '_Pragma("unroll 1") ' if gpu }}for (int x = first; x < last; x += {{ batch }} * step) {
{{ c.clamp(batch, "int") }}
{% for k in range(batch) %}
        const {{ number }}{{ n }} v{{ k }} = {{ c.load("source", "(long)" ~ c.clamped(k), n) }};
{% endfor %}
{% for k in range(batch) %}
        const int order{{ k }} = {{ "x + %d * step >= last ? INT_MIN : " % k if k }}{{ order.call("", x=c.across_lanes("greater", "v%d" % k, n)) }};
        second_at = order{{ k }} > best ? best_at : order{{ k }} > second ? {{ c.position(k) }} : second_at;
        best_at = order{{ k }} > best ? {{ c.position(k) }} : best_at;
        second = max(second, min(best, order{{ k }})), best = max(best, order{{ k }});
{% endfor %}
    }
    return (int2)(best_at, second_at);
}

long best_up_to(long limit, global const char *source, int x) {
    const {{ number }}{{ n }} v = {{ c.load("source", "(long)x", n) }};
    long best = LONG_MIN;
{% for i in range(lanes) %}
    const long k{{ i }} = {{ key.call("", x="v.s%d" % i if n else "v", position="x * %d + %d" % (lanes, i) if n else "x") }};
    best = k{{ i }} <= limit ? max(best, k{{ i }}) : best;
{% endfor %}
    return best;
}

{{ c.signature() }} {
    local long2 shared[{{ group }}];
    local int is_spent[{{ group }}];
    const bool active = get_global_id(0) < p.items;
{{ c.locate(in_tree=true) }}
{{ c.span("body") }}
    const long items = p.axis[0].extent;
    long best = LONG_MIN, second = LONG_MIN, piece = LONG_MIN, owner = -1;
    if (active && first < last) {
        const int2 at = best_vectors(source, first, last, {{ "step" if gpu else 1 }});
        best = best_up_to(LONG_MAX, source, at.s0);
        second = max(best_up_to(best - 1, source, at.s0), best_up_to(best - 1, source, at.s1));
    }
    for (int rank = 0; rank < p.parameter.k; rank++) {
        long2 found = (long2)(max(best, piece), piece);
{{ c.join("found", "max", "shared") }}
        const uint position = key_position(found.s0);
        if (item == owner) best = max(best, found.s1);
        owner = {{ "position / %d & (items - 1)" % lanes if gpu else "position / p.body.run" }};
        if (active && item == owner) {
            best = second, second = LONG_MIN;
            is_spent[get_local_id(0) - item] = best == LONG_MIN;
            ((global int *)indices)[rank] = position;
            ((global {{ bits }} *)output)[rank] = ((global const {{ bits }} *)source)[position];
        }
        barrier(CLK_LOCAL_MEM_FENCE);
        piece = LONG_MIN;
        if (active && is_spent[get_local_id(0) - item]) {
{% if gpu %}
            _Pragma("unroll 1") for (long x = owner + item * items; x < last; x += items * items)
{% else %}
            for (long x = owner * p.body.run + item; x < min((owner + 1) * p.body.run, p.body.end); x += items)
{% endif %}
                piece = max(piece, best_up_to(found.s0 - 1, source, x));
        }
    }
}
