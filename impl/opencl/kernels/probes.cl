// The least that a kernel can do, to find a device's ceilings. Each work-item takes `count` vectors,
// starting `jump` from its neighbour and going by `step`.
#define EACH for (size_t n = 0, x = get_global_id(0) * jump; n < count; n++, x += step)
#define PROBE(name) \
    kernel void name(global uint4 *restrict output, global const uint4 *restrict source, uint count, uint jump, uint step)

PROBE(probe_copy) { EACH output[x] = source[x]; }

PROBE(probe_write) { EACH output[x] = (uint4)(count, jump, step, 1); }

PROBE(probe_read) {
    uint4 seen = 0;
    _Pragma("unroll 8") EACH seen |= source[x];
    if ((seen.x & seen.y & seen.z & seen.w) == 0xFFFFFFFF) output[0] = seen;
}

// 128 operations for each of `count` rounds.
PROBE(probe_flops) {
    const float factor = as_float(source[0].x);
    float8 chains[8];
    _Pragma("unroll") for (int k = 0; k < 8; k++) chains[k] = (float8)(0, 1, 2, 3, 4, 5, 6, 7) + (float)(get_global_id(0) + 8 * k);
    _Pragma("unroll 4") for (uint n = 0; n < count; n++) {
        _Pragma("unroll") for (int k = 0; k < 8; k++) chains[k] = chains[k] * factor + 1.0f;
    }
    _Pragma("unroll") for (int k = 1; k < 8; k++) chains[0] += chains[k];
    if (dot(chains[0].lo, chains[0].hi) < 0.0f) output[0] = 0;
}
