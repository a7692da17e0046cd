{# For a GPU. A work-item takes the same channels of a tile of pixels, and loads each cell under their windows once. #}
{% import "common.cl" as c with context %}
{% import "ptx.cl" as ptx with context %}
{% import "sliding.cl" as s with context %}
{% import "sliding_bytes.cl" as b with context %}
{% set on_bytes = "zero_point" in parameters %}
{% set n = lanes %}
{% set vector = operands.source.register ~ n %}
{% set side, stride, rows, columns = stencil %}
{% set stored = operands.source.stored ~ n %}
{% set word_count = operands.source.itemsize * n // 4 %}
{% set words = "uint%s" % (word_count if word_count > 1 else "") %}
{% set reach_down, reach_across = (rows - 1) * stride + side, (columns - 1) * stride + side %}
{% set unrolled = '_Pragma("unroll") for' %}
{{ c.plan() }}
{{ c.widener("source", n) }}
{% for name in ("weights", "bias") %}
{{ c.loader(name, n) }}
{% endfor %}
{{ c.storer(n) }}
{{ requantize.define(n) if on_bytes }}
{{ ptx.clamp() if dialect.ptx >= 80 }}
// Without a branch, behind which the load would wait.
{{ words }} load_if(bool inside, global const char *image, uint offset, {{ words }} otherwise) {
{% if dialect.ptx >= 70 %}
    union { {{ words }} whole; uint word[{{ word_count }}]; } cell = {otherwise};
    asm("{ .reg .pred p; setp.ne.u32 p, %{{ word_count + 1 }}, 0; @p ld.global.nc{{ ".v%d" % word_count if word_count > 1 }}.u32 {{ ptx.vector(0, word_count) }}, [%{{ word_count }}]; }"
        : {% for i in range(word_count) %}"+r"(cell.word[{{ i }}]){{ ", " if not loop.last }}{% endfor %} : "l"(image + offset), "r"((uint)inside));
    return cell.whole;
{% else %}
    const {{ words }} cell = *(global const {{ words }} *)(image + (inside ? offset : 0));
    return inside ? cell : otherwise;
{% endif %}
}

{{ c.signature() }} {
    if (get_global_id(0) >= p.items) return;
{{ c.read_parameters() if on_bytes }}
{{ c.locate(("output", "source", "weights", "bias"), one_row=true) }}
    const int x = peel(&rest, p.axis[1]) * {{ columns }}, y = peel(&rest, p.axis[2]) * {{ rows }};
    const int top = y * {{ stride }} - p.parameter.top, left = x * {{ stride }} - p.parameter.left;
    const uint row_step = p.stride[2].source, column_step = p.stride[1].source;
    source = {{ c.address("source", "item", n) }} + rest * p.stride[3].source;
    output = {{ c.address("output", "item", n) }} + (rest * p.stride[3].output + y * p.stride[2].output + x * p.stride[1].output);
    weights = {{ c.address("weights", "item", n) }};

    const {{ words }} padding = as_{{ words }}(({{ stored }})({{ "p.parameter.zero_point" if on_bytes else 0 }}));
    {{ vector }} totals[{{ rows }}][{{ columns }}];
    {{ unrolled }} (int k = 0; k < {{ rows * columns }}; k++) totals[k / {{ columns }}][k % {{ columns }}] = {{ 0 if on_bytes else c.load("bias", "item", n) }};
    {{ unrolled if side == 3 or columns == 1 else '_Pragma("unroll 1") for' }} (int i = 0; i < {{ reach_down }}; i++) {
        {{ vector }} cells[{{ reach_across }}];
        {{ unrolled }} (int j = 0; j < {{ reach_across }}; j++) {
            const uint down = top + i, across = left + j;
            const bool inside = down < p.parameter.height & across < p.parameter.width;
            const {{ words }} cell = load_if(inside, source, down * row_step + across * column_step, padding);
            cells[j] = widen{{ n }}_source(as_{{ stored }}(cell)){{ " - p.parameter.zero_point" if on_bytes }};
        }
        {{ unrolled }} (int row = 0; row < {{ rows }}; row++) {
            const uint tap_row = i - row * {{ stride }};
            if (tap_row >= {{ side }}) continue;
            {{ unrolled }} (int j = 0; j < {{ side }}; j++) {
                const {{ vector }} weight = load{{ n }}_weights(weights + (tap_row * {{ side }} + j) * (uint)p.depth_stride.weights);
                {{ unrolled }} (int k = 0; k < {{ columns }}; k++) totals[row][k] += cells[k * {{ stride }} + j] * weight;
            }
        }
    }
    {{ unrolled }} (int row = 0; row < {{ rows }}; row++)
        {{ unrolled }} (int k = 0; k < {{ columns }}; k++) {
            {{ vector }} total = totals[row][k];
{% if on_bytes %}
            total = {{ b.result("as_uint%s(total)" % n, "item", n) }};
{% elif dialect.ptx >= 80 %}
            total = ({{ vector }})({% for i in range(n) %}clamp_keeping_nan(total.s{{ i }}, p.parameter.low, p.parameter.high){{ ", " if not loop.last }}{% endfor %});
{% else %}
{{ s.activate("total", n) }}
{% endif %}
            if (y + row < p.parameter.output_height && x + k < p.parameter.output_width)
                store{{ n }}(output + (row * p.stride[2].output + k * p.stride[1].output), total);
        }
}
