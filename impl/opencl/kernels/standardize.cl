{# For a GPU. Finds the moments of columns in one pass: those of a batch in two passes over registers, and then those of
   ever larger parts by Chan's formula. It either writes them, or goes on to scale the columns. #}
{% import "common.cl" as c with context %}
{% import "sharers.cl" as s with context %}
{% set n = lanes if lanes > 1 else "" %}
{% set vector = "float%s" % n %}
{{ c.plan() }}
{{ c.loaders_and_storer(n) }}
// Adds a part to the moments so far. `squares` is the sum of the squared distances from the mean.
void merge(float *count, {{ vector }} *mean, {{ vector }} *squares, float part_count, {{ vector }} part_mean, {{ vector }} part_squares) {
    const float share = part_count / fmax(*count + part_count, 1.0f);
    const {{ vector }} distance = part_mean - *mean;
    *mean += distance * share;
    *squares += part_squares + distance * (distance * (*count * share));
    *count += part_count;
}

{{ c.signature() }} {
    local float counts[{{ group }}];
    local {{ vector }} mean_slots[{{ group }}], square_slots[{{ group }}];
{{ s.locate() }}
    const int depth = p.depth - (row % p.parameter.chunks >= p.parameter.full_chunks);
    float count = 0.0f;
    {{ vector }} mean = 0.0f, sum = 0.0f;
{% if "means" in operands %}
{% call s.down_column("p.parameter.chunks", 4) %}
{% for k in range(4) %}
        const {{ vector }} mean{{ k }} = {{ s.load("means", c.clamped(k), n) }}, sum{{ k }} = {{ s.load("squares", c.clamped(k), n) }};
{% endfor %}
{% for k in range(4) %}
        {{ c.if_inside(k) }}merge(&count, &mean, &sum, (int)p.depth - ({{ c.position(k) }} >= p.parameter.full_chunks), mean{{ k }}, sum{{ k }});
{% endfor %}
{% endcall %}
{% else %}
{% call s.down_column("p.parameter.pixels" if "image" in operands else "depth") %}
{% for k in range(batch) %}
        const {{ vector }} v{{ k }} = {{ s.load("image" if "image" in operands else "source", c.clamped(k), n) }};
{% endfor %}
        float part_count = 0.0f;
        {{ vector }} part_mean = 0.0f, part_sum = 0.0f;
{% for k in range(batch) %}
        {{ c.if_inside(k) }}part_mean += v{{ k }}, part_count += 1.0f;
{% endfor %}
        part_mean *= 1.0f / part_count;
{% for k in range(batch) %}
        {{ c.if_inside(k) }}part_sum += (v{{ k }} - part_mean) * (v{{ k }} - part_mean);
{% endfor %}
        merge(&count, &mean, &sum, part_count, part_mean, part_sum);
{% endcall %}
{% endif %}
    counts[slot] = count, mean_slots[slot] = mean, square_slots[slot] = sum;
    {{ s.each_pair() }} {
            merge(&count, &mean, &sum, counts[slot + gap], mean_slots[slot + gap], square_slots[slot + gap]);
            counts[slot] = count, mean_slots[slot] = mean, square_slots[slot] = sum;
        }
    }
{% if "gamma" in operands %}
    barrier(CLK_LOCAL_MEM_FENCE);
    mean = mean_slots[first_slot];
    const {{ vector }} factor = {{ c.load("gamma", "item", n) }} / sqrt(square_slots[first_slot] / counts[first_slot] + p.parameter.epsilon);
    const {{ vector }} shift = {{ c.load("beta", "item", n) }};
    // Backwards, since the cache still has what was read last.
{% call s.down_column("active ? depth : 0") %}
{% for k in range(batch) %}
        const {{ vector }} v{{ k }} = {{ s.load("source", "(depth - 1 - %s)" % c.clamped(k), n) }};
{% endfor %}
{% for k in range(batch) %}
        {{ c.if_inside(k) }}store{{ n }}({{ s.address("output", "(depth - 1 - %s)" % c.position(k), n) }}, (v{{ k }} - mean) * factor + shift);
{% endfor %}
{% endcall %}
{% else %}
    if (active && sharer == 0) {
        store{{ n }}({{ c.address("output", "item", n) }}, mean);
        store{{ n }}({{ c.address("squares", "item", n) }}, sum);
    }
{% endif %}
}
