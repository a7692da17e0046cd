{# A binary search without branches, for one lookup in each work-item. #}
{% import "common.cl" as c with context %}
{% set key = operands["keys"].stored %}
{{ c.plan() }}
{{ c.signature() }} {
    if (get_global_id(0) >= p.items) return;
{{ c.locate() }}
    global const {{ key }} *sorted = (global const {{ key }} *)keys;
    const {{ key }} wanted = *(global const {{ key }} *)lookups;
    uint first = 0;
    for (uint length = p.depth; length > 1; length -= length >> 1)
        first += sorted[first + (length >> 1)] <= wanted ? length >> 1 : 0;
    const bool hit = p.depth > 0 && sorted[first] == wanted;
    *(global int *)output = hit ? (int)first : -1;
    *hits = hit;
}
