kernel void least(global const half *input, global half *output, int count)
{
    global const half *row = input + get_global_id(0) * count;
    float8 wide = INFINITY;
    for (int i = 0; i < count / 8; i++) {
        float8 x = vload_half8(i, row);
        wide = x < wide || x != x ? x : wide;
    }
    float lanes[8], best = INFINITY;
    vstore8(wide, 0, lanes);
    for (int i = 0; i < 8 + count % 8; i++) {
        float x = i < 8 ? lanes[i] : vload_half(count - i + 7, row);
        best = x < best || x != x ? x : best;
    }
    vstore_half(best, get_global_id(0), output);
}
