/* A table gives one kernel many indices of some lists. Each list plays a role, and the tensors at an index
 * have the same count of real numbers. These are cut into tiles, which are numbered through the whole list,
 * so that no result depends on which indices share a table. No two tensors of a table overlap. */
#ifndef XMEM_CORE_OPTIMIZE_TABLE_H
#define XMEM_CORE_OPTIMIZE_TABLE_H

#include "core/sparse/entries.h"

/* The averages have the wide type of the first two. Only the gradient is never written. */
enum { VALUE, GRADIENT, MEAN, SQUARE, MOST_ROLES, VELOCITY = MEAN };

enum { TABLE_ROOM = 64, TILE = 8192 };

typedef struct {
    char *data[MOST_ROLES];
    int64_t count, first_tile;
    XDType dtype;
    int components;
} TableEntry;

/* An index whose numbers do not all lie in the same order and without gaps has a table to itself. Its tensors
 * are then the call's first operands, with equal dimensions, and the gradient may be sparse. */
struct Table {
    int roles, count;
    bool is_strided;
    TableEntry entry[TABLE_ROOM];
};

PORTABLE XDType role_dtype(XDType dtype, int role) {
    return role < MEAN ? dtype : scalar_wide(dtype);
}

PORTABLE int64_t tiles_in(const Table *table) {
    const TableEntry *last = &table->entry[table->count - 1];
    return last->first_tile + divided_up(last->count, TILE) - table->entry[0].first_tile;
}

typedef struct {
    const TableEntry *entry;
    int64_t number;     /* in the list */
    int64_t begin, end; /* among the entry's numbers */
} Tile;

PORTABLE Tile tile_at(const Table *table, int64_t index) {
    int64_t number = table->entry[0].first_tile + index;
    int low = 0;
    for (int step = TABLE_ROOM / 2; step > 0; step /= 2)
        if (low + step < table->count && table->entry[low + step].first_tile <= number)
            low += step;
    const TableEntry *entry = &table->entry[low];
    int64_t begin = (number - entry->first_tile) * TILE;
    Tile tile = {entry, number, begin, lesser(begin + TILE, entry->count)};
    return tile;
}

/* The number of a sparse operand that its layout leads to. */
PORTABLE double sparse_number(const Operand *sparse, int components, int64_t offset) {
    int64_t key = offset / components;
    int64_t place = first_entry_from(sparse, key);
    bool is_stored = place < sparse->entries && sparse->keys[place] == key;
    return is_stored ? load_f64(sparse->dtype, sparse->data, place * components + offset % components) : 0;
}

/* ---- the sums: each tile has the root of its own, which is in range if the norm is ---- */

enum { FACTOR, FIRST_SUM };

PORTABLE double *sums_of(const KernelCall *call) {
    return (double *)call->operand[call->operand_count - 1].data;
}

/* 1 if a sum of squares is good, and else the factor by which its numbers are to be summed again, so that
 * their squares neither overflow nor vanish. */
PORTABLE double scale_for_squares(double squares) {
    return squares == INFINITY ? 0x1p-600 : squares < 0x1p-900 ? 0x1p600 : 1;
}

/* Ends KERNEL_TOTAL_NORM. */
PORTABLE void deliver_norm(const KernelCall *call, double norm) {
    double most = call->parameter[0];
    store_f64(call->operand[0].dtype, call->operand[0].data, 0, norm);
    sums_of(call)[FACTOR] = norm > most && norm < INFINITY ? most / norm : 1;
}

#endif
