{# Each work-item of a row keeps the best key of its share. A round takes the best of all. Then they all look through
   the share that it came from, a piece each. One tree finds both that share's new best and the next winner. #}
{% import "common.cl" as c with context %}
{% set bits = operands.source.bits %}
{{ c.plan() }}
{{ c.loader("source", "") }}
{{ key.define("") }}
{{ key_position.define("") }}
long best_up_to(long limit, global const char *source, long first, long last, long step) {
    long best = LONG_MIN;
    {{ '_Pragma("unroll 1") ' if gpu }}for (long x = first; x < last; x += {{ batch }} * step) {
{{ c.clamp(batch) }}
{% for k in range(batch) %}
        const long k{{ k }} = {{ key.call("", x=c.load("source", c.clamped(k), ""), position=c.clamped(k)) }};
{% endfor %}
{% for k in range(batch) %}
        {{ c.if_inside(k) }}best = k{{ k }} <= limit ? max(best, k{{ k }}) : best;
{% endfor %}
    }
    return best;
}

{{ c.signature() }} {
    local long2 shared[{{ group }}];
    const bool active = get_global_id(0) < p.items;
{{ c.locate() }}
{{ c.span("tail", has_body=false) }}
    const long items = p.axis[0].extent;
    long best = active ? best_up_to(LONG_MAX, source, first, last, {{ "step" if gpu else 1 }}) : LONG_MIN;
    long piece = LONG_MIN;
    long owner = -1;
    for (long rank = 0; rank < p.parameter.k; rank++) {
{{ c.tree("(long2)(max(best, piece), piece)", "max") }}
        barrier(CLK_LOCAL_MEM_FENCE);
        if (active) {
            const long2 found = shared[get_local_id(0) - item];
            const long position = key_position(found.s0);
            if (item == owner) best = found.s1;
{% if gpu %}
            owner = position & (items - 1);
            piece = best_up_to(found.s0 - 1, source, owner + item * items, last, items * items);
{% else %}
            owner = position / p.tail.run;
            piece = best_up_to(found.s0 - 1, source, owner * p.tail.run + item, min((owner + 1) * p.tail.run, p.tail.end), items);
{% endif %}
            if (item == owner) {
                best = LONG_MIN;
                ((global int *)indices)[rank] = position;
                ((global {{ bits }} *)output)[rank] = ((global const {{ bits }} *)source)[position];
            }
        }
        barrier(CLK_LOCAL_MEM_FENCE);
    }
}
