typedef struct { int values[2][2]; } Nested;
typedef struct { int values[4]; } Flat;

kernel void nested(global const int *input, global int *output, Nested zeros)
{
    size_t i = get_global_id(0);
    output[i] = (uint)zeros.values[1][1] - input[i];
}

kernel void indexed(global const int *input, global int *output, Flat zeros)
{
    size_t i = get_global_id(0);
    output[i] = (uint)zeros.values[i % 4] - input[i];
}
