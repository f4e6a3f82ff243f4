#include "core/eval/cpu/part.h"

#include <string.h>

#include "base/cache.h"
#include "core/cpu/vector.h"

enum { VECTOR_BYTES = 16, COLUMNS_AHEAD = 16 };

/* The size is a constant at each call, which turns each memcpy of an element into a move. */
#define FOR_CONSTANT_SIZE static inline __attribute__((always_inline))

FOR_CONSTANT_SIZE void move_elements(int64_t height, int64_t width, Part to, Part from, int size) {
    to.bytes = from.bytes = size;
    for (int64_t column = 0; column < width; column++)
        for (int64_t row = 0; row < height; row++)
            memcpy(part_from(to, row, column).start, part_from(from, row, column).start, (size_t)size);
}

/* Takes a line's worth of rows from as many columns as fill a vector. In this form, compilers shuffle. */
FOR_CONSTANT_SIZE void move_vectors(Part to, Part from, int size) {
    char mixed[CACHE_LINE][VECTOR_BYTES];
    int64_t rows = CACHE_LINE / size;
    int64_t columns = VECTOR_BYTES / size;
    int64_t pitch = from.column_stride * size;
    for (int64_t column = 0; column < columns; column++)
        __builtin_prefetch(from.start + (column + COLUMNS_AHEAD) * pitch, 0, 2);
    UNROLLED_BY(1)
    for (int64_t row = 0; row < rows; row++) {
        UNROLLED_BY(16)
        for (int64_t column = 0; column < columns; column++)
            memcpy(&mixed[row][column * size], from.start + row * size + column * pitch, (size_t)size);
    }
    for (int64_t row = 0; row < rows; row++)
        memcpy(part_from(to, row, 0).start, mixed[row], VECTOR_BYTES);
}

FOR_CONSTANT_SIZE void move_block(int64_t height, int64_t width, Part to, Part from, int size) {
    bool has_vectors = from.row_stride == 1 && to.column_stride == 1;
    int64_t rows = has_vectors ? height - height % (CACHE_LINE / size) : 0;
    int64_t columns = width - width % (VECTOR_BYTES / size);
    for (int64_t column = 0; column < columns; column += VECTOR_BYTES / size) {
        for (int64_t row = 0; row < rows; row += CACHE_LINE / size)
            move_vectors(part_from(to, row, column), part_from(from, row, column), size);
        move_elements(height - rows, VECTOR_BYTES / size, part_from(to, rows, column),
                      part_from(from, rows, column), size);
    }
    move_elements(height, width - columns, part_from(to, 0, columns), part_from(from, 0, columns), size);
}

void move_by_columns(int64_t height, int64_t width, Part to, Part from) {
    if (from.bytes == 1)
        move_block(height, width, to, from, 1);
    else if (from.bytes == 2)
        move_block(height, width, to, from, 2);
    else if (from.bytes == 4)
        move_block(height, width, to, from, 4);
    else if (from.bytes == 8)
        move_block(height, width, to, from, 8);
    else
        move_block(height, width, to, from, 16);
}
