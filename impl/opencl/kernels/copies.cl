{# Several copies in one launch. Each has a plan in a table, and the work-groups from its entry of `starts` on. #}
{% import "common.cl" as c with context %}
{% import "movement.cl" as m with context %}
{% set later = range(1, primitive.most) %}
{{ c.plan() }}
#undef p
{{ m.types() }}
kernel void copies(
{% for i in range(primitive.most) %}
    global char *output{{ i }}, global const char *source{{ i }},
{% endfor %}
    global const Plan *restrict plan, const uint{{ later|length }} starts) {
    global char *output = output0;
    global const char *source = source0;
    uint start = 0;
{% for i in later %}
    if (get_group_id(0) >= starts.s{{ i - 1 }}) output = output{{ i }}, source = source{{ i }}, start = starts.s{{ i - 1 }}, plan++;
{% endfor %}
    // Read field by field, the plan would take several trips to memory in a row.
    local Plan p;
    for (uint i = get_local_id(0); i < sizeof(Plan) / 4; i += {{ group }}) ((local uint *)&p)[i] = ((global const uint *)plan)[i];
    barrier(CLK_LOCAL_MEM_FENCE);
    const uint number = get_global_id(0) - start * {{ group }};
    if (number >= p.items) return;
{{ c.locate(number="number") }}
{{ m.copy_row() }}
}
