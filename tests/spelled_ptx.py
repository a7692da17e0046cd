"""The PTX of `kernels/ptx.cl` in OpenCL C, so that the kernels for NVIDIA's matrix units run on any device.

A warp's work-items exchange their operands through local memory, between barriers of the whole work-group.
As a script, it checks a few cases so.
"""

import json
import re
import sys
from unittest import mock

import numpy as np
from every_tile import only, takes
from small_device import not_passed

from opconform.impl import open_device
from opconform.impl.opencl.matrix_units import MatrixUnits
from opconform.impl.opencl.source import render
from opconform.impl.opencl.tiles import WarpgroupTile
from opconform.suites import Case, CaseTensor
from opconform.suites.matrices.attention import heads
from opconform.suites.matrix import matrix

_PRELUDE = """
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#define LANE (get_local_id(0) % 32)
#define OWN (exchange + 6 * get_local_id(0))
#define OF_LANE(lane) (OWN + 6 * ((long)(lane) - (long)LANE))
#define MEET barrier(CLK_LOCAL_MEM_FENCE);
#define EACH(i, count) for (int i = 0; i < count; i++)
float f16(ulong word, int i) { const uint bits = word; return vload_half(i, (const half *)&bits); }
float bf16(ulong word, int i) { return as_float((uint)(word >> 16 * i) << 16); }
int s8(ulong word, int i) { return (char)(word >> 8 * i); }
int u8(ulong word, int i) { return (uchar)(word >> 8 * i); }
float tf32(ulong word, int i) { return as_float((uint)word); }
double f64(ulong word, int i) { return as_double(word); }
uint to_f16(float x) { ushort bits; vstore_half_rte(x, 0, (half *)&bits); return bits; }
uint to_bf16(float x) { return (as_uint(x) + 0x7FFF + (as_uint(x) >> 16 & 1)) >> 16; }
"""
_MMA = """
    EACH(i, 6) OWN[i] = {bits}(i < 4 ? a[i] : b[i - 4]);
    MEET
    EACH(i, 4) EACH(k, 8) {{
        const ulong left = OF_LANE(LANE / 4 * 4 + k % 4)[i / 2 + k / 4 * 2];
        const ulong right = OF_LANE((LANE % 4 * 2 + i % 2) * 4 + k % 4)[4 + k / 4];
        EACH(n, {per_word}) sums[i] += {left}(left, n) * {right}(right, n);
    }}
    MEET
"""
_LOAD = """
    vstore4(*(local const uint4 *)row, 0, (local uint *)OWN);
    MEET
    EACH(i, 4) words[i] = {word};
    MEET
"""
# Oclgrind counts a pointer's low bits from the start of its array, as a description does.
_WARPGROUP_MMA = """
    const uint start = (description & 0x3FFF) * 16;
    const uint leading = (description >> 16 & 0x3FFF) * 16, stride = (description >> 32 & 0x3FFF) * 16;
    EACH(i, 4) OWN[i] = a[i];
    MEET
    EACH(k, 16) EACH(i, 4) {{
        const float left = {dtype}(OF_LANE(LANE / 4 * 4 + k / 2 % 4)[i / 2 + k / 8 * 2], k % 2);
        EACH(j, {columns} / 8) {{
            const uint n = 8 * j + LANE % 4 * 2 + i % 2, at = start + {place};
            const uint swizzled = description >> 62 == 1 ? at ^ (at >> 7 & 7) << 4 : at;
            sums[j][i] += left * {dtype}(*(local const ushort *)(b - start + swizzled), 0);
        }}
    }}
    MEET
"""
_ALONG_DEPTH = "n / 8 * stride + n % 8 * 128 + 2 * k"
_ALONG_COLUMNS = "n / 64 * leading + k / 8 * stride + k % 8 * 128 + n % 64 * 2"
_HALF = "(uint)((local ushort *)OF_LANE(8 * i + LANE % 4 * 2 + {}))[LANE / 4]"
_EXCHANGING = (
    "mma",
    "mma_tf32",
    "mma_widened",
    "start_product",
    "any_in_group",
    "load_matrices",
    "load_transposed",
    "from_lane_across",
    "of_place",
)


def _mma(depth, left, right):
    return _MMA.format(
        bits="as_ulong" if left == "f64" else "", per_word=int(depth) // 8, left=left, right=right
    )


_INSTRUCTIONS = {
    r"cp\.async\.c.\.shared\.global \[%0\], \[%1\], (\d+)": lambda size: (
        f"*(local uchar{size} *)to = inside ? *(global const uchar{size} *)from : (uchar)0;"
    ),
    r"x4\.trans": lambda: _LOAD.format(word=f"{_HALF.format(0)} | {_HALF.format(1)} << 16"),
    r"x4\.shared": lambda: _LOAD.format(word="((local uint *)OF_LANE(8 * i + LANE / 4))[LANE % 4]"),
    r"m16n8k(\d+)\.row\.col\.\w+\.(\w+)\.(\w+)\.": _mma,
    r"m64n(\d+)k16\.f32\.(\w+)\..* (\d);": lambda columns, dtype, transposed: _WARPGROUP_MMA.format(
        columns=columns, dtype=dtype, place=_ALONG_COLUMNS if transposed == "1" else _ALONG_DEPTH
    ),
    r"shfl\.sync\.bfly": lambda: (
        "*OWN = as_uint(value); MEET value = as_float((uint)*OF_LANE(LANE ^ mask)); MEET"
    ),
    r"max\.NaN": lambda: "value = isnan(value) ? value : clamp(value, low, high);",
    r"mul\.rn\.(\w+)x2": lambda dtype: (
        f"const float by = {dtype}({'0x6400' if dtype == 'f16' else '0x4300'}, 0);"
        f"word = to_{dtype}({dtype}(word, 0) * by) | to_{dtype}({dtype}(word, 1) * by) << 16;"
    ),
    r"bar\.red\.or": lambda: "*OWN = holds; MEET EACH(i, get_local_size(0)) holds |= exchange[6 * i]; MEET",
    r"ex2\.approx": lambda: "exponent = exp2(exponent);",
    r"global\.inc": lambda: "earlier = atomic_inc(arrivals); if (earlier == count - 1) *arrivals = 0;",
    r"cvt\.rn\.(\w+)x2": lambda dtype: f"word = to_{dtype}(low) | to_{dtype}(high) << 16;",
    r"bar\.warp": lambda: "MEET",
    r"ld\.global\.cs": lambda: "words = *(global const uint4 *)at;",
    r"prmt\.b32": lambda: (
        "const ulong both = upsample(high, low); low = 0;"
        "EACH(i, 4) low |= u8(both, digits >> 4 * i & 7) << 8 * i;"
    ),
}


def _spelled(statement):
    for pattern, spell in _INSTRUCTIONS.items():
        if found := re.search(pattern, statement[0]):
            return spell(*found.groups())
    raise AssertionError(f"not spelled out: {statement[0]}")


def spelled_out(variant):
    source = render(variant)
    if not variant.tiling:
        return source
    source = re.sub(r"(#define \w+\(\w*\)) asm.*", r"\1", source)
    source = source.replace('asm volatile(".target sm_90a");', "")
    source = re.sub(r'\basm\b.*?[)"]\);$', _spelled, source, flags=re.DOTALL | re.MULTILINE)
    names = "|".join(_EXCHANGING)
    source = re.sub(rf"\b({names})\(", r"\1(exchange, ", source)
    source = re.sub(
        rf"^(\w+ (?:{names})\()", r"__attribute__((noinline)) \1local ulong *", source, flags=re.MULTILINE
    )
    # Warps that have no keys left must still meet the others. All that they then see is hidden.
    source = re.sub(r"(const int last_seen =).*", r"\1 last;", source)
    # So a short share of 4-bit weights, and digits that serve several strips, run only on a real GPU.
    source = source.replace("min(begin + share, tasks)", "begin + share").replace("task == begin", "true")
    source = source.replace(
        "; first <= last_seen;", f"; first - slice * {getattr(variant.tiling.tile, 'keys', 0)} <= last;"
    )
    return _PRELUDE + source.replace("Plan p) {", f"Plan p) {{ local ulong exchange[{6 * variant.group}];")


def device_with_matrix_units(name, compute_units):
    device = open_device(name)
    device.is_gpu, device.render = True, spelled_out
    device.matrix_units = MatrixUnits.of("NVIDIA H100", 90, compute_units)._replace(has_warpgroups=True)
    return device


def late_peak(dtype, queries):
    """The last key's score is a little over all others, and its value overflows under a weight of 4."""
    query, key, value = np.zeros((queries, 32)), np.zeros((257, 32)), np.zeros((257, 32))
    query[:, 0], key[-1, 0], value[-1, 0] = 1, 1.875, 1e38
    inputs = {
        name: CaseTensor(dtype, (1, 1, *array.shape), values=tuple(array.ravel().tolist()))
        for name, array in {"query": query, "key": key, "value": value}.items()
    }
    return Case(f"late-peak-{dtype}-{queries}", "attention", inputs, attrs={"scale": 1.0})


def _cases():
    """Each way to load and to finish, in shapes small enough for a simulator."""
    yield from matrix("matmul", ["f32", "f16"], [[(5, 24), (24, 8)], [(5, 17), (17, 3)]])
    yield from matrix("matmul", ["bf16"], [[(5, 136), (8, 136)]], [{"transpose_y": True}])
    yield from matrix("matmul", ["f16"], [[(7, 16), (16, 8)]], data=["specials"])
    yield from matrix("matmul_integer", [("u8", "u8", "u8", "u8")], [[(5, 20), (20, 8), None, ()]])
    yield from matrix("conv2d", ["f16"], [[(1, 2, 3, 16), (5, 2, 2, 16), (5,)]], [{"padding": "same"}])
    for dtype, block, zero_points in [("f32", 32, None), ("f16", 64, (67, 3)), ("bf16", 128, None)]:
        shapes = [(1, 384), (67, 192), (67, 384 // block), zero_points]
        yield from matrix("matmul_blocks", [dtype], [shapes], [{"block": block}])
    yield from matrix("attention", ["f32"], [heads((1, 9, 1, 32), 130, 1), heads((1, 2, 1, 32), 260, 1)])
    yield from matrix("attention", ["f32"], [heads((1, 1, 5, 72), 40, mask=(5, 40))], [{"causal": "last"}])
    yield from matrix("attention", ["bf16"], [heads((1, 1, 3, 40), 20, mask=(3, 20))], [{"causal": "last"}])
    yield from (late_peak("f32", 1), late_peak("bf16", 1))


def _on_warpgroups(device):
    """Each layout, past both edges of a tile and once round its ring. Tiles with specials are done again."""
    layer = [(9, 88), (24, 88), (24,)]
    products = [
        *matrix("matmul", ["bf16"], [[(7, 24), (24, 72)]], data=["specials"]),
        *matrix("fully_connected", ["f16"], [layer], [{"activation": "relu"}], data=["random", "high"]),
    ]
    others = [
        *matrix("matmul", ["f16"], [[(70, 264), (264, 72)]]),
        *matrix("conv2d", ["bf16"], [[(1, 3, 4, 16), (24, 2, 3, 16), (24,)]], [{"padding": "same"}]),
    ]

    def check(tile, cases):
        with only(tile):
            assert all(takes(device, case, tile) for case in cases)
            return not_passed(device, cases)

    failures = check(WarpgroupTile(64, 128, warps=4), products + others)
    with mock.patch("opconform.impl.lowering.ops.products.LONGEST_ON_UNITS", 64):  # so that steps are chained
        return failures | check(WarpgroupTile(128, 64, warps=4), products)


if __name__ == "__main__":
    device = device_with_matrix_units("opencl", compute_units=2)
    for case in _cases():
        assert any(variant.tiling for variant in device.configure(case.resolve()[0]).variants), case.id
    json.dump(not_passed(device, _cases()) | _on_warpgroups(device), sys.stdout)
