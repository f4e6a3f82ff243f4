/* Lists of tensors to move. In a file, each line gives a name, a dtype as PyTorch spells it, a shape such as
 * 64x3x7x7 or "scalar", and the size in bytes, with tabs between them. */
#ifndef BENCH_LIST_H
#define BENCH_LIST_H

#include <stdbool.h>

#include "xmem.h"

/* The step of every pool that the benchmarks make, and so the alignment of a packed block's members. */
enum { LIST_STEP = 256 };

typedef struct {
    XDType dtype;
    XShape shape;
    size_t bytes;
    size_t offset; /* in a block that holds the list packed */
} Entry;

typedef struct {
    char name[64]; /* the file's, without folder or extension */
    Entry *entries;
    size_t count;
    size_t bytes; /* of all tensors together */
    size_t span;  /* the same with the padding between them when packed */
} List;

/* Reads one list from each file. A line that makes no sense ends the program, as does a `count` of 0. */
List *lists_read(char *const *paths, size_t count);
void lists_free(List *lists, size_t count);

/* The list so many times over. The caller frees its entries. */
List list_repeated(const List *list, size_t times);

/* The same bytes as a single tensor, described by `entry`, which must outlive the result. */
List list_as_one_block(const List *list, Entry *entry);

/* Whether the targets for models hold for it: they do from 80 MB on, whatever its name. */
bool list_is_model(const List *list);

size_t round_to_step(size_t bytes);

#endif
