{# Interpolates between four pixels. A work-item takes a batch of one pixel's channels, and goes down the output's rows
   along the depth. An image that grows has several of them between the same two rows, which are then read only once. #}
{% import "common.cl" as c with context %}
{% macro blend_across(name, n, count) %}
{% for k in range(count) %}
{% set at = "%s_at + %s * %d" % (name, c.clamped(k), (n or 1) * operands.source.itemsize) %}
                    {{ name }}{{ k }} = (1.0f - right) * {{ term.call(n, x="load%s_source(left_cells + %s)" % (n, at)) }}
                        + right * {{ term.call(n, x="load%s_source(right_cells + %s)" % (n, at)) }};
{% endfor %}
{% endmacro %}
{{ c.plan() }}
{% for n in ("", lanes) %}
{{ c.loader("source", n) }}
{{ c.storer(n) }}
{{ term.define(n) }}
{{ finish.define(n) }}
{% endfor %}
{{ c.signature() }} {
    if (get_global_id(0) >= p.items) return;
{{ c.locate() }}
{{ c.read_parameters() }}
    // An entry of either table is the bytes to two cells, and the weight of the second.
    global const long *across = (global const long *)column_taps;
    global const char *left_cells = source + {{ c.word("across", 0) }}, *right_cells = source + {{ c.word("across", 1) }};
    const float right = as_float((int){{ c.word("across", 2) }});
{% for share, n, count in (("body", lanes, batch), ("tail", "", 1)) %}
    {
{{ c.span(share) }}
        {{ c.walk(count) }} {
{{ c.clamp(count) }}
{% for k in range(count) %}
            float{{ n }} top{{ k }} = 0.0f, bottom{{ k }} = 0.0f;
{% endfor %}
            long held_top = -1, held_bottom = -1;
            _Pragma("unroll 1") for (int level = 0; level < (int)p.depth; level++) {
                global const long *down = (global const long *)(row_taps + level * p.depth_stride.row_taps);
                const long top_at = {{ c.word("down", 0) }}, bottom_at = {{ c.word("down", 1) }};
                const float lower = as_float((int){{ c.word("down", 2) }});
                if (top_at == held_bottom) {
{% for k in range(count) %}
                    top{{ k }} = bottom{{ k }};
{% endfor %}
                    held_top = top_at;
                }
                if (top_at != held_top) {
{{ blend_across("top", n, count) }}
{{ blend_across("bottom", n, count) }}
                } else if (bottom_at != held_bottom) {
{{ blend_across("bottom", n, count) }}
                }
                held_top = top_at, held_bottom = bottom_at;
{% for k in range(count) %}
                {{ c.if_inside(k) }}store{{ n }}({{ c.address("output", c.position(k), n) }} + level * p.depth_stride.output,
                    {{ finish.call(n, total="(1.0f - lower) * top%d + lower * bottom%d" % (k, k)) }});
{% endfor %}
            }
        }
    }
{% endfor %}
}
