/* Values of fewer than 8 bits. In memory each has a byte of its own. In a file they follow each other without
 * padding, from the low bits of each byte up. */
#ifndef XMEM_IO_PACKING_H
#define XMEM_IO_PACKING_H

#include "io/input.h"
#include "tensor/element.h"

/* The bits of such a value, or 0 for a dtype that lies in a file as it does in memory. */
static inline unsigned packed_bits(XDType dtype) {
    XDType scalar = dtype_scalar(dtype);
    return scalar == XM_F4_E2M1 ? 4 : scalar == XM_F6_E2M3 || scalar == XM_F6_E3M2 ? 6 : 0;
}

/* What takes `bytes` in memory takes in a file; false if that is no whole number of bytes. */
static inline bool packed_size(XDType dtype, size_t bytes, size_t *in_file) {
    size_t bits = packed_bits(dtype) > 0 ? packed_bits(dtype) : 8;
    *in_file = bytes / 8 * bits + bytes % 8 * bits / 8;
    return bytes % 8 * bits % 8 == 0;
}

typedef struct {
    unsigned bits;
    unsigned waiting, waiting_bits; /* what did not yet fill a byte */
} Packer;

/* Packs the next `count` values where they lie, and returns how many bytes those have filled. */
size_t pack_values(Packer *packer, uint8_t *values, size_t count);

/* Reads `count` values from the `first` on, of those that begin at `position`. */
XStatus read_unpacking(const Input *input, size_t position, unsigned bits, size_t first, uint8_t *values,
                       size_t count);

#endif
