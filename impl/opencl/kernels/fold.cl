{# Adds up the products that reach each pixel of a transposed convolution. #}
{% import "common.cl" as c with context %}
{{ c.plan() }}
{% for n in ("", lanes) %}
{{ c.loader(1, n) }}
{{ c.loader(2, n) }}
{{ c.storer(n) }}
{% endfor %}
{{ c.signature() }} {
    if (get_global_id(0) >= p.items) return;
{{ c.locate() }}
    global const long *row_taps = (global const long *)x3, *column_taps = (global const long *)x4;
    x1 += row_taps[0] + column_taps[0];
{% for share, n in (("body", lanes), ("tail", "")) %}
    {
{{ c.span(share) }}
        {{ c.walk() }} {
            float{{ n }} total = load2_{{ n }}(x2 + x * {{ (n or 1) * operands[2].size }});
            for (long i = 0; i < row_taps[1]; i++)
                for (long j = 0; j < column_taps[1]; j++)
                    total += load1_{{ n }}(x1 + i * p.ints[0] + j * p.ints[1] + x * {{ (n or 1) * 4 }});
            store{{ n }}(x0 + x * {{ (n or 1) * operands[0].size }}, total);
        }
    }
{% endfor %}
}
