#include <stddef.h>

/* Works in whole blocks of four, so it reads and writes up to three elements past each row. */
void negate(const float *input, size_t input_pitch, float *output, size_t output_pitch,
            size_t rows, size_t columns)
{
    for (size_t row = 0; row < rows; row++, input += input_pitch, output += output_pitch)
        for (size_t block = 0; block < columns; block += 4)
            for (size_t i = block; i < block + 4; i++)
                output[i] = -input[i];
}
