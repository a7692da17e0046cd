{# A work-item takes the same channels of a few neighbouring pixels, which share each load of the weights. #}
{% import "common.cl" as c with context %}
{% import "sliding.cl" as s with context %}
{% import "sliding_bytes.cl" as b with context %}
{% set on_bytes = on_bytes is defined %}
{% set number = operands.source.register %}
{% set pixels = range(pixels_each) %}
{{ c.plan() }}
{{ s.windows() }}
{% for n in ("", lanes) %}
{% for name in ("source", "weights", "bias") %}
{{ c.loader(name, n) }}
{% endfor %}
{{ c.storer(n) }}
{{ requantize.define(n) if on_bytes }}
{% endfor %}
{{ c.signature() }} {
    if (get_global_id(0) >= p.items) return;
{{ c.read_parameters() if on_bytes }}
{{ c.locate(one_row=true) }}
    const long y = rest * {{ pixels_each }}L;
{# Past the edge the last pixel is repeated, and is not stored. #}
{% for k in pixels %}
    const Window window{{ k }} = window_at(windows + {{ "min(y + %d, p.parameter.rows - 1)" % k if k else "y" }} * p.stride[1].windows);
{% endfor %}
    output += y * p.stride[1].output;
{% for share, n in (("body", lanes), ("tail", "")) %}
    {
{{ c.span(share) }}
        {{ c.walk() }} {
            {{ number }}{{ n }} total0 = {{ 0 if on_bytes else c.load("bias", "x", n) }}{% for k in pixels[1:] %}, total{{ k }} = total0{% endfor %};
            global const char *tap_weights = {{ c.address("weights", "x", n) }};
            // A batch of taps is loaded before any is used. Those past the last lie below every window.
            for (int i = 0, j = 0; i < p.parameter.window_height;) {
{% for t in range(batch) %}
                global const char *tap{{ t }} = {{ c.address("source", "x", n) }} + (i * p.parameter.row_step + j * p.parameter.column_step);
                {{ number }}{{ n }} weight{{ t }} = 0{% for k in pixels %}, value{{ t }}_{{ k }} = 0{% endfor %};
                {{ "if (i < p.parameter.window_height) " if t }}weight{{ t }} = load{{ n }}_weights(tap_weights);
{% for k in pixels %}
                if ({{ s.is_inside("window%d" % k, "i", "j") }}) value{{ t }}_{{ k }} = load{{ n }}_source(tap{{ t }} + window{{ k }}.corner){{ " - p.parameter.zero_point" if on_bytes }};
{% endfor %}
                tap_weights += p.depth_stride.weights;
                if (++j == p.parameter.window_width) i++, j = 0;
{% endfor %}
{% for t in range(batch) %}
{% for k in pixels %}
                total{{ k }} += value{{ t }}_{{ k }} * weight{{ t }};
{% endfor %}
{% endfor %}
            }
{% for k in pixels %}
{% if on_bytes %}
            total{{ k }} = {{ b.result("as_uint%s(total%d)" % (n, k), "x", n) }};
{% else %}
{{ s.activate("total%d" % k, n) }}
{% endif %}
{% set address = c.address("output", "x", n) ~ (" + %d * p.stride[1].output" % k if k else "") %}
            {{ "if (y + %d < p.parameter.rows) " % k if k }}store{{ n }}({{ address }}, total{{ k }});
{% endfor %}
        }
    }
{% endfor %}
}
