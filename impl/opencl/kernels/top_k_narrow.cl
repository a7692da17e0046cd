{# Without 64-bit keys. In each round the work-items look through the whole row, for the best that comes after the
   last winner. A candidate is its value's order, and its position. #}
{% import "common.cl" as c with context %}
{% set bits = operands.source.bits %}
{{ c.plan() }}
{{ c.loader("source", "") }}
{{ order.define("") }}
bool beats(int2 a, int2 b) { return a.s0 > b.s0 || (a.s0 == b.s0 && a.s1 < b.s1); }

int2 better(int2 a, int2 b) { return beats(a, b) ? a : b; }

{{ c.signature() }} {
    local int2 shared[{{ group }}];
    const bool active = get_global_id(0) < p.items;
{{ c.locate(in_tree=true) }}
{{ c.span("tail", has_body=false) }}
    int2 winner = (int2)(INT_MAX, -1);
    for (int rank = 0; rank < p.parameter.k; rank++) {
        int2 best = (int2)(INT_MIN, INT_MAX);
        if (active) {{ c.walk() }} {
            const int2 candidate = (int2)({{ order.call("", x=c.load("source", "x", "")) }}, x);
            if (beats(winner, candidate)) best = better(best, candidate);
        }
{{ c.tree("best", "better") }}
        barrier(CLK_LOCAL_MEM_FENCE);
        winner = shared[get_local_id(0) - item];
        if (active && item == 0) {
            ((global int *)indices)[rank] = winner.s1;
            ((global {{ bits }} *)output)[rank] = ((global const {{ bits }} *)source)[winner.s1];
        }
        barrier(CLK_LOCAL_MEM_FENCE);
    }
}
