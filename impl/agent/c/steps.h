/* Walks a step of the cpu kernels tile by tile, as impl/neon/walk.py does on the host.
 * The agent includes this, and each reproducer in C has a copy. */
#include <math.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

enum { AXES = 7, OPERANDS = 5, ROW_AXIS = AXES - 2, COLUMN_AXIS = AXES - 1 };

/* FRAME in impl/neon/emit/tile.py. */
struct step {
    uint64_t function;
    int64_t parts, split_axis, granule, depth;
    int64_t shape[AXES];
    int64_t strides[AXES][OPERANDS];
    int64_t depth_strides[OPERANDS];
    int64_t parameters[10];
    uint64_t addresses[OPERANDS];
};

/* The step, the rows, the columns, and the operands' addresses. */
typedef void tile(uint64_t, int64_t, int64_t, uint64_t, uint64_t, uint64_t, uint64_t, uint64_t);

/* What LLVM calls where a processor has no instruction. */
#define C_FUNCTIONS(X) \
    X(memcpy) X(memmove) X(memset) X(ceilf) X(floorf) X(fmaf) X(fmaxf) X(fminf) X(nearbyintf) X(rintf) \
    X(roundf) X(truncf) X(ceil) X(floor) X(fma) X(rint) X(trunc)
#ifdef __arm__
#define ARM_FUNCTIONS(X) \
    X(__aeabi_idiv) X(__aeabi_uidiv) X(__aeabi_idivmod) X(__aeabi_uidivmod) X(__aeabi_ldivmod) \
    X(__aeabi_uldivmod) X(__aeabi_l2f) X(__aeabi_ul2f) X(__aeabi_l2d) X(__aeabi_ul2d) X(__aeabi_f2lz) \
    X(__aeabi_f2ulz) X(__aeabi_d2lz) X(__aeabi_d2ulz)
#else
#define ARM_FUNCTIONS(X)
#endif
#define DECLARE(name) void name(void);
#define ENTRY(name) {#name, (void (*)(void))name},

ARM_FUNCTIONS(DECLARE)
static const struct {
    const char *name;
    void (*address)(void);
} LIBRARY[] = {C_FUNCTIONS(ENTRY) ARM_FUNCTIONS(ENTRY)};

/* Stores the function's address there. Returns false if it has none of that name. */
static bool link_function(const char *name, uint8_t *place) {
    for (size_t i = 0; i < sizeof LIBRARY / sizeof *LIBRARY; i++) {
        if (!strcmp(LIBRARY[i].name, name)) return memcpy(place, &LIBRARY[i].address, sizeof(void *));
    }
    return false;
}

struct span {
    int64_t start, count;
};

static int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }

/* One thread's part of an axis. */
static struct span span_of(const struct step *step, int axis, int part) {
    int64_t extent = step->shape[axis];
    if (axis != step->split_axis) return (struct span){0, extent};
    int64_t pieces = (extent + step->granule - 1) / step->granule;
    int64_t start = least(pieces * part / step->parts * step->granule, extent);
    int64_t end = least(pieces * (part + 1) / step->parts * step->granule, extent);
    return (struct span){start, end - start};
}

static void walk(const struct step *step, const struct span *spans, int axis, const uint64_t *corner) {
    if (axis == ROW_AXIS) {
        ((tile *)(uintptr_t)step->function)((uintptr_t)step, spans[ROW_AXIS].count, spans[COLUMN_AXIS].count,
                                            corner[0], corner[1], corner[2], corner[3], corner[4]);
        return;
    }
    for (int64_t position = 0; position < spans[axis].count; position++) {
        uint64_t moved[OPERANDS];
        for (int i = 0; i < OPERANDS; i++) moved[i] = corner[i] + position * step->strides[axis][i];
        walk(step, spans, axis + 1, moved);
    }
}

static void run_part(const void *argument, int part) {
    const struct step *step = argument;
    struct span spans[AXES];
    uint64_t corner[OPERANDS];
    memcpy(corner, step->addresses, sizeof corner);
    for (int axis = 0; axis < AXES; axis++) {
        spans[axis] = span_of(step, axis, part);
        if (!spans[axis].count) return;
        for (int i = 0; i < OPERANDS; i++) corner[i] += spans[axis].start * step->strides[axis][i];
    }
    walk(step, spans, 0, corner);
    atomic_thread_fence(memory_order_seq_cst); /* drains the stores that went past the cache */
}
