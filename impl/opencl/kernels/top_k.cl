{# Each member of a team keeps the best key of its share. A round takes the best of all, and the whole team
   looks through the share that it came from, a piece each. One tree finds both that share's new best and
   the next winner. #}
{% import "common.cl" as c with context %}
{% set size = operands[1].size %}
{{ c.plan() }}
{{ c.loader(1, "") }}
{{ c.ordering("") }}
long best_up_to(long limit, global const char *row, long first, long last, long step) {
    long best = LONG_MIN;
    {{ '_Pragma("unroll 1") ' if gpu }}for (long x = first; x < last; x += {{ batch }} * step) {
{{ c.clamp(batch) }}
{% for k in range(batch) %}
        const long k{{ k }} = key(load1_(row + {{ c.clamped(k) }}{{ c.times(size) }}), {{ c.clamped(k) }}, 0);
{% endfor %}
{% for k in range(batch) %}
        {{ c.if_inside(k) }}best = k{{ k }} <= limit ? max(best, k{{ k }}) : best;
{% endfor %}
    }
    return best;
}

{{ c.signature(outputs=(0, 2)) }} {
    local long2 shared[{{ group }}];
    const bool active = get_global_id(0) < p.items;
{{ c.locate() }}
{{ c.span("tail") }}
    const long team = p.axis[0].extent;
    long best = active ? best_up_to(LONG_MAX, x1, first, last, {{ "step" if gpu else 1 }}) : LONG_MIN, piece = LONG_MIN;
    long owner = -1;
    for (long rank = 0; rank < p.ints[0]; rank++) {
{{ c.team_reduction("(long2)(max(best, piece), piece)", "max") }}
        barrier(CLK_LOCAL_MEM_FENCE);
        if (active) {
            const long2 found = shared[get_local_id(0) - member];
            const long position = ~found.s0 & 0x7FFFFFFF;
            if (member == owner) best = found.s1;
{% if gpu %}
            owner = position & (team - 1);
            piece = best_up_to(found.s0 - 1, x1, owner + member * team, last, team * team);
{% else %}
            owner = position / p.tail.run;
            piece = best_up_to(found.s0 - 1, x1, owner * p.tail.run + member, min((owner + 1) * p.tail.run, p.tail.end), team);
{% endif %}
            if (member == owner) {
                best = LONG_MIN;
                ((global int *)x2)[rank] = position;
                ((global {{ operands[1].bits }} *)x0)[rank] = ((global const {{ operands[1].bits }} *)x1)[position];
            }
        }
        barrier(CLK_LOCAL_MEM_FENCE);
    }
}
