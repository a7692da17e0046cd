{# For a GPU. Each work-group takes every so many runs of a whole tensor. A first launch finds the range of its share.
   In a second, it joins all those ranges, and quantizes its share. #}
{% import "common.cl" as c with context %}
{% set quantizes = "ranges" in operands %}
{% set shares = ((lanes, "0", "p.body.end"), ("", "p.tail_begin", "p.tail.end")) %}
{# A loop over the work-item's batches, whose values are v0, v1, ... Past the end the final one is read again. The second
   launch goes backwards, since the cache still has what was read last. #}
{% macro each_batch(n, begin, end) %}
    _Pragma("unroll 1") for (long x = get_global_id(0), last = {{ end }} - {{ begin }}, step = p.items; x < last; x += {{ batch }} * step) {
{{ c.clamp(batch) }}
{% for k in range(batch) %}
        const long place{{ k }} = {{ "%s - 1 - %s" % (end, c.clamped(k)) if quantizes else "%s + %s" % (begin, c.clamped(k)) }};
        const float{{ n }} v{{ k }} = {{ c.load("source", "place%d" % k, n) }};
{% endfor %}
{% for k in range(batch) %}
{{ caller(k) }}
{% endfor %}
    }
{% endmacro %}
{{ c.plan() }}
{% for n in ("", lanes) %}
{{ c.loader("source", n) }}
{% endfor %}
{{ c.shuffle("float2", 2) }}
{{ c.signature() }} {
    local float2 slots[{{ group }}];
{{ c.locate(in_tree=true) }}
    float2 reach = 0.0f;  // below 0, and above it
{% if quantizes %}
    for (uint i = item; i < p.items / {{ group }}; i += {{ group }}) reach = fmax(reach, ((global const float2 *)ranges)[i]);
{% else %}
{% for n, begin, end in shares %}
{% call(k) each_batch(n, begin, end) %}
        reach = fmax(reach, (float2)(-{{ c.across_lanes("fmin", "v%d" % k, n) }}, {{ c.across_lanes("fmax", "v%d" % k, n) }}));
{% endcall %}
{% endfor %}
{% endif %}
{{ c.join("reach", "fmax", "slots") }}
{% if quantizes %}
    const float extent = reach.s0 + reach.s1, unit = extent == 0 ? 1.0f : extent / 255;
    const uchar zero = convert_uchar_sat_rte(reach.s0 / unit);
    if (get_global_id(0) == 0) *(global float *)scale = unit, *(global uchar *)zero_point = zero;
{% for n, begin, end in shares %}
{% call(k) each_batch(n, begin, end) %}
        {{ c.if_inside(k) }}((global uchar{{ n }} *)output)[place{{ k }}] = convert_uchar{{ n }}_sat(rint(v{{ k }} / unit) + (float)zero);
{% endcall %}
{% endfor %}
{% else %}
    if (item == 0) *(global float2 *)output = reach;
{% endif %}
}
