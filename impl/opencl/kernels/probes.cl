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

#ifdef MATRIX_UNITS
// NVIDIA's. In each of `count` rounds, a warp does eight products of 16 x 8 sums that are 32 bytes deep.
#define MATRIX_PROBE(name, Sum, constraint, instruction) PROBE(name) { \
    const uint4 a = source[0], b = source[1]; \
    Sum sums[8][4] = {0}, total = 0; \
    _Pragma("unroll 4") for (uint n = 0; n < count; n++) \
        _Pragma("unroll") for (int k = 0; k < 8; k++) \
            asm volatile("mma.sync.aligned." instruction " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
                : constraint(sums[k][0]), constraint(sums[k][1]), constraint(sums[k][2]), constraint(sums[k][3]) \
                : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b.x), "r"(b.y)); \
    _Pragma("unroll") for (int k = 0; k < 8; k++) total += sums[k][0]; \
    if (total < 0) output[0] = 0; \
}
MATRIX_PROBE(probe_half_flops, float, "+f", "m16n8k16.row.col.f32.f16.f16.f32")
MATRIX_PROBE(probe_byte_ops, int, "+r", "m16n8k32.row.col.s32.s8.s8.s32")
#endif
