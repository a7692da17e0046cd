{# Rotates pairs. Interleaved ones take two neighbouring loads for each of the tables. #}
{% import "common.cl" as c with context %}
{% set itemsize = operands.source.itemsize %}
{{ c.plan() }}
{% for n in ("", lanes) %}
{% for name in ("source", "cosines", "sines") %}
{{ c.loader(name, n) }}
{% endfor %}
{{ c.storer(n) }}
{% endfor %}
{{ c.signature() }} {
    if (get_global_id(0) >= p.items) return;
{{ c.locate() }}
    const bool interleaved = p.parameter.gap == 1;
{% for share, n in (("body", lanes), ("tail", "")) %}
    {
{{ c.span(share) }}
        {{ c.walk() }} {
            const long first_at = x * (interleaved ? {{ 2 * (n or 1) * itemsize }} : {{ (n or 1) * itemsize }});
            const long second_at = first_at + (interleaved ? {{ n or 1 }} : p.parameter.gap) * {{ itemsize }};
            const float{{ n }} cosine = {{ c.load("cosines", "x", n) }}, sine = {{ c.load("sines", "x", n) }};
            const float{{ n }} u = load{{ n }}_source(source + first_at), v = load{{ n }}_source(source + second_at);
{% if n %}
            if (interleaved) {
                float{{ n }} s = 0.0f, t = 0.0f;
                // Lane by lane, because Oclgrind 21.10's check for uninitialised values crashes on `even` and `odd`.
{% for given, rotated in (("u", "s"), ("v", "t")) %}
{% set first_pair = loop.index0 * n // 2 %}
{% for lane in range(0, n, 2) %}
{% set a, b, pair = "%s.s%d" % (given, lane), "%s.s%d" % (given, lane + 1), first_pair + lane // 2 %}
                {{ rotated }}.s{{ lane }} = {{ a }} * cosine.s{{ pair }} - {{ b }} * sine.s{{ pair }};
                {{ rotated }}.s{{ lane + 1 }} = {{ b }} * cosine.s{{ pair }} + {{ a }} * sine.s{{ pair }};
{% endfor %}
{% endfor %}
                store{{ n }}(output + first_at, s);
                store{{ n }}(output + second_at, t);
            } else
{% endif %}
            {
                store{{ n }}(output + first_at, u * cosine - v * sine);
                store{{ n }}(output + second_at, v * cosine + u * sine);
            }
        }
    }
{% endfor %}
}
