kernel void to_int(global const float *input, global int *output, int count)
{
    int i = get_global_id(0);
    if (i < count)
        output[i] = convert_int_sat(input[i]);
}
