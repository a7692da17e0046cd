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

#ifdef WARPS
// NVIDIA's matrix units. In each of `count` rounds, a warp does eight products of 16 x 8 sums that are 32 bytes deep.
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

#ifdef WARPGROUPS
// Only `wgmma` keeps those of 9.0 busy. In each round, four warps do one product of 64 x 64 sums, which is as much.
#define EIGHT(constraint, k) constraint(sums[k]), constraint(sums[k + 1]), constraint(sums[k + 2]), constraint(sums[k + 3]), \
    constraint(sums[k + 4]), constraint(sums[k + 5]), constraint(sums[k + 6]), constraint(sums[k + 7])
#define SUMS(constraint) EIGHT(constraint, 0), EIGHT(constraint, 8), EIGHT(constraint, 16), EIGHT(constraint, 24)
#define MATRIX_PROBE(name, Sum, constraint, instruction, options) PROBE(name) { \
    asm volatile(".target sm_90a"); \
    local uint4 weights[512] __attribute__((aligned(1024))); \
    const uint4 a = source[0]; \
    for (uint i = get_local_id(0); i < 512; i += get_local_size(0)) weights[i] = source[1]; \
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); \
    barrier(CLK_LOCAL_MEM_FENCE); \
    const ulong description = (uint)(size_t)weights / 16 | 64UL << 32 | 1UL << 62;  /* as in warpgroups.cl */ \
    Sum sums[32] = {0}; \
    _Pragma("unroll 1") for (uint n = 0; n < count; n += 8) { \
        asm volatile("wgmma.fence.sync.aligned;" : SUMS(constraint) :: "memory"); \
        _Pragma("unroll") for (int k = 0; k < 8; k++) \
            asm volatile("wgmma.mma_async.sync.aligned." instruction " {%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, " \
                "%16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31}, {%32, %33, %34, %35}, %36, " options ";" \
                : SUMS(constraint) : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "l"(description) : "memory"); \
        asm volatile("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;" : SUMS(constraint) :: "memory"); \
    } \
    if (sums[0] < 0) output[0] = 0; \
}
MATRIX_PROBE(probe_half_flops, float, "+f", "m64n64k16.f32.f16.f16", "1, 1, 1, 0")
MATRIX_PROBE(probe_byte_ops, int, "+r", "m64n64k32.s32.s8.s8", "1")
#endif
