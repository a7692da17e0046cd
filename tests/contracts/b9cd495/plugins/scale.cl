// multiply_scale_factor for f32. Offsets and pitches count elements.
kernel void scale(global const int *input, int input_offset, int input_pitch,
                  global const float *factors, int factors_offset,
                  global float *output, int output_offset, int output_pitch,
                  int columns, float multiplier)
{
    int column = get_global_id(0), row = get_global_id(1);
    if (column >= columns)
        return;
    float value = input[input_offset + row * input_pitch + column];
    output[output_offset + row * output_pitch + column] = value * factors[factors_offset + row] * multiplier;
}
