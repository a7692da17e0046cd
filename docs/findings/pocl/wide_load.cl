kernel void negate(global const float *input, global float *output, int count)
{
    int start = 16 * get_global_id(0);
    if (start + 16 <= count)
        vstore16(-vload16(0, input + start), 0, output + start);
    else
        for (int i = start; i < count; i++)
            output[i] = -input[i];
}
