kernel void widen(global const half *input, int offset, global float *output, int count)
{
    int start = 8 * get_global_id(0);
    if (start + 8 <= count)
        vstore8(vload_half8(0, input + offset + start), 0, output + start);
    else
        for (int i = start; i < count; i++)
            output[i] = vload_half(offset + i, input);
}
