/* A draft is what a file is to hold: a header, and then sections of tensors' data. Once it is made, all
 * arguments have been checked, and none of them is needed any more. */
#ifndef XMEM_IO_SAVE_DRAFT_H
#define XMEM_IO_SAVE_DRAFT_H

#include "io/output.h"
#include "tensor/tensor.h"

/* A dense source's elements; or `count` of `dtype`, which lie in a sparse one's data from the byte `start`
 * on. */
typedef struct {
    size_t source;
    XDType dtype;
    size_t start, count;
} Section;

typedef struct {
    char *header;
    size_t header_bytes;
    XTensor **sources; /* its own handles; NULL where no section needs one */
    size_t source_count;
    Section *sections;
    size_t section_count;
    size_t bytes; /* of the file */
} Draft;

/* Each fills a zeroed draft, which is to be freed after a failure too. */
XStatus draft_safetensors(Draft *draft, const char *const *names, XTensor *const *tensors, size_t count,
                          const char *const *metadata);
XStatus draft_npy(Draft *draft, const XTensor *tensor);
void draft_free(Draft *draft);

/* For those two: makes room for so many sources, and adds a section, for which `tensor` is the source. */
XStatus draft_reserve(Draft *draft, size_t source_count, size_t most_sections);
XStatus draft_add(Draft *draft, const XTensor *tensor, Section section);

XStatus draft_write(const Draft *draft, Output *output);

#endif
