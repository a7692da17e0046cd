{% import "common.cl" as c with context %}
{{ c.plan() }}
{{ c.signature(outputs=(0, 3)) }} {
    if (get_global_id(0) >= p.items) return;
{{ c.locate() }}
    global const int *keys = (global const int *)x1;
    const int wanted = *(global const int *)x2;
    uint first = 0;
    for (uint length = p.depth; length > 1; length -= length >> 1)
        first += keys[first + (length >> 1)] <= wanted ? length >> 1 : 0;
    const bool hit = p.depth > 0 && keys[first] == wanted;
    *(global int *)x0 = hit ? (int)first : -1;
    *x3 = hit;
}
