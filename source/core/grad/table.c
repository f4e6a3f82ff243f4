/* A storage's address may be reused while the tape is open, so the table goes by serial numbers. */
#include <stdlib.h>

#include "core/grad/table.h"

enum { FIRST_ROOM = 64 };

/* The serial's slot, or else the free one that it would take. */
static Slot *slot_for(const ValueTable *table, uint64_t serial) {
    size_t at = (size_t)(serial * UINT64_C(0x9e3779b97f4a7c15) >> 32);
    for (;; at++) {
        Slot *slot = &table->slots[at & (table->room - 1)];
        if (slot->serial == serial || slot->serial == 0)
            return slot;
    }
}

Value *table_find(const ValueTable *table, const Storage *storage) {
    uint64_t serial = storage->serial;
    return serial != 0 && table->room > 0 ? slot_for(table, serial)->value : NULL;
}

static XStatus grow(ValueTable *table) {
    size_t room = max_size(2 * table->room, FIRST_ROOM);
    ValueTable grown = {calloc(room, sizeof(Slot)), room, table->count};
    if (!grown.slots)
        return fail_records();
    for (size_t i = 0; i < table->room; i++)
        if (table->slots[i].serial != 0)
            *slot_for(&grown, table->slots[i].serial) = table->slots[i];
    free(table->slots);
    *table = grown;
    return XM_OK;
}

XStatus table_set(ValueTable *table, Storage *storage, Value *value) {
    if (2 * table->count >= table->room)
        TRY(grow(table));
    uint64_t serial = storage_number(storage);
    Slot *slot = slot_for(table, serial);
    table->count += slot->serial == 0;
    *slot = (Slot){serial, value};
    return XM_OK;
}
