{# Each member of a team keeps the best key of its share. After a round only the winner looks again. #}
{% import "common.cl" as c with context %}
{% set size = operands[1].size %}
{{ c.plan() }}
{{ c.loader(1, "") }}
{{ c.ordering("") }}
{% set span = "first, last, step" if gpu else "first, last" %}
long best_up_to(long limit, global const char *row, long first, long last{{ ", long step" if gpu }}) {
    long best = LONG_MIN;
    {{ c.walk(batch) }} {
{{ c.clamp(batch) }}
{% for k in range(batch) %}
        const long k{{ k }} = key(load1_(row + {{ c.clamped(k) }}{{ c.times(size) }}), {{ c.clamped(k) }}, 0);
{% endfor %}
{% for k in range(batch) %}
        best = k{{ k }} <= limit ? max(best, k{{ k }}) : best;
{% endfor %}
    }
    return best;
}

{{ c.signature(outputs=(0, 2)) }} {
    local long shared[{{ group }}];
    const bool active = get_global_id(0) < p.items;
{{ c.locate() }}
{{ c.span("tail") }}
    long best = active ? best_up_to(LONG_MAX, x1, {{ span }}) : LONG_MIN;
    for (long rank = 0; rank < p.ints[0]; rank++) {
{{ c.team_reduction("best", "max") }}
        barrier(CLK_LOCAL_MEM_FENCE);
        if (active && best == shared[get_local_id(0) - member]) {
            const long position = ~best & 0x7FFFFFFF;
            ((global int *)x2)[rank] = position;
            ((global {{ operands[1].bits }} *)x0)[rank] = ((global const {{ operands[1].bits }} *)x1)[position];
            best = best_up_to(best - 1, x1, {{ span }});
        }
        barrier(CLK_LOCAL_MEM_FENCE);
    }
}
