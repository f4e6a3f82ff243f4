/* The present value of each storage: a hash table, since several threads' tapes may follow one. */
#ifndef XMEM_CORE_GRAD_TABLE_H
#define XMEM_CORE_GRAD_TABLE_H

#include "tensor/storage.h"

typedef struct Value Value;

typedef struct {
    uint64_t serial;
    Value *value;
} Slot;

typedef struct {
    Slot *slots;
    size_t room, count;
} ValueTable;

Value *table_find(const ValueTable *table, const Storage *storage);
XStatus table_set(ValueTable *table, Storage *storage, Value *value);

#endif
