kernel void sine(global const float *input, global float *output, int count)
{
    int first = 4 * get_global_id(0);
    if (first + 4 <= count)
        vstore4(sin(vload4(0, input + first)), 0, output + first);
    else
        for (int i = first; i < count; i++)
            output[i] = sin(input[i]);
}
