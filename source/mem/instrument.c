#include "mem/instrument.h"

#include <search.h>
#include <stdlib.h>

#include "base/environment.h"
#include "base/sanitizer.h"
#include "mem/guard.h"
#include "mem/trace.h"

typedef struct Instruments {
    bool traced, sanitized, debug;
    void *notes;   /* a tree of them, by block */
    Cause overrun; /* the first that a free has found since the last check */
} Instruments;

/* What a block's own record has no room for. A block whose note could not be made goes unchecked. */
typedef struct {
    const Block *block;
    size_t bytes;
    bool has_guards; /* behind those bytes; not where filling them in has failed */
    uint64_t trace_id;
} Note;

XStatus instrument_begin(Arena *arena) {
    Instruments instruments = {0};
    if (arena->traits.on_disk)
        return XM_OK;
    TRY(trace_wants(arena->traits.device, &instruments.traced));
    if (!arena->options.placement) {
        instruments.debug = arena->options.debug = arena->options.debug || environment_asks_for("XMEM_DEBUG");
        instruments.sanitized =
            !instruments.debug && device_is_host(arena->traits.device) && sanitizer_is_present();
    }
    if (!instruments.traced && !instruments.sanitized && !instruments.debug)
        return XM_OK;
    arena->instruments = malloc(sizeof instruments);
    if (!arena->instruments)
        return fail_records();
    *arena->instruments = instruments;
    /* A sanitizer alone must not make a program miss a limit that it meets without one. */
    arena->guard_bytes =
        instruments.debug || (instruments.sanitized && !arena->options.limit) ? arena->traits.step : 0;
    return XM_OK;
}

void instrument_end(Arena *arena) {
    free(arena->instruments);
}

bool instrument_minds_padding(const Arena *arena) {
    return arena->instruments && (arena->instruments->sanitized || arena->instruments->debug);
}

void instrument_forget(const Arena *arena, void *memory, size_t bytes) {
    if (arena->instruments && arena->instruments->sanitized && memory)
        sanitizer_allow(memory, bytes);
}

static int compare_notes(const void *left, const void *right) {
    return compare_sizes((uintptr_t)((const Note *)left)->block, (uintptr_t)((const Note *)right)->block);
}

static Note *find_note(const Instruments *instruments, const Block *block) {
    Note **found = tfind(&(Note){block}, &instruments->notes, compare_notes);
    return found ? *found : NULL;
}

static void add_note(Instruments *instruments, const Block *block, size_t bytes, bool has_guards) {
    Note *note = malloc(sizeof *note);
    if (note)
        *note = (Note){block, bytes, has_guards};
    if (!note || !tsearch(note, &instruments->notes, compare_notes))
        free(note);
    else if (instruments->traced)
        note->trace_id = trace_allocation(bytes);
}

/* Returns what it said. */
static Note drop_note(Instruments *instruments, const Block *block) {
    Note *note = find_note(instruments, block);
    if (!note)
        return (Note){block};
    if (instruments->traced)
        trace_free(note->trace_id);
    Note dropped = *note;
    tdelete(note, &instruments->notes, compare_notes);
    free(note);
    return dropped;
}

static size_t bytes_in_use(const Instruments *instruments, const Block *block, bool idle) {
    const Note *note = idle ? NULL : find_note(instruments, block);
    return note ? note->bytes : idle ? 0 : block->size;
}

static void mark_unused(Arena *arena, const Block *block, bool idle, void (*mark)(const void *, size_t)) {
    if (!arena->instruments->sanitized)
        return;
    size_t used = bytes_in_use(arena->instruments, block, idle);
    mark(block_address(block) + used, block->size - used);
}

void instrument_open(Arena *arena, const Block *block, bool idle) {
    mark_unused(arena, block, idle, sanitizer_allow);
}

void instrument_close(Arena *arena, const Block *block, bool idle) {
    mark_unused(arena, block, idle, sanitizer_forbid);
}

/* All of a new block gets guard bytes, which leaves them in the padding of any members too. */
void instrument_taken(Arena *arena, Block *block, size_t bytes) {
    Instruments *instruments = arena->instruments;
    block->guarded = arena->guard_bytes > 0;
    bool has_guards = false;
    if (instruments->debug) {
        arena_unlock(arena);
        has_guards = guard_fill(arena->traits.device, block_address(block), GUARD_BYTE, block->size,
                                block->tag) == XM_OK;
        arena_lock(arena);
    }
    add_note(instruments, block, bytes, has_guards);
    instrument_open(arena, block, true);
    instrument_close(arena, block, false);
    if (instruments->sanitized && block->after && block->after->free && stamp_passed(block->after->tag))
        sanitizer_forbid(block_address(block->after), arena->traits.step);
}

void instrument_split(Arena *arena, const Block *whole, const size_t *bytes, size_t count,
                      Block *const *members) {
    bool has_guards = drop_note(arena->instruments, whole).has_guards;
    for (size_t i = 0; i < count; i++) {
        if (members[i]) {
            /* The end of the whole is closed, and without a note nothing would open it for a move. */
            if (arena->instruments->sanitized)
                sanitizer_allow(block_address(members[i]) + bytes[i], members[i]->size - bytes[i]);
            add_note(arena->instruments, members[i], bytes[i], has_guards);
            instrument_close(arena, members[i], false);
        }
    }
}

/* One block to check, apart from the records that may change once the arena is unlocked. */
typedef struct {
    const char *address;
    size_t bytes, size;
} Guarded;

static XStatus check_guard(const Device *device, Guarded block) {
    size_t whole = 0;
    TRY(guard_count_whole(device, block.address + block.bytes, block.size - block.bytes, &whole));
    if (block.bytes + whole < block.size)
        return fail(XM_ERR_ARGUMENT, "the block of %zu bytes at %p on %s was overrun: byte %zu was written",
                    block.bytes, (const void *)block.address, device_name(device).text, block.bytes + whole);
    return XM_OK;
}

void instrument_freed(Arena *arena, Block *block, Stamp last_use) {
    Instruments *instruments = arena->instruments;
    Note note = drop_note(instruments, block);
    Guarded guarded = {block_address(block), note.has_guards ? note.bytes : block->size, block->size};
    if (!instruments->debug || arena->traits.lost)
        return;
    const Device *device = arena->traits.device;
    Cause earlier = *noted_cause();
    Fence uses = {{last_use}};
    if (block->shared)
        sharing_fence(block, &uses);
    arena_unlock(arena);
    bool overrun = fence_wait(NULL, &uses) == XM_OK && check_guard(device, guarded) == XM_ERR_ARGUMENT;
    Cause found = *noted_cause();
    (void)guard_fill(device, block_address(block), POISON_BYTE, block->size, last_use);
    arena_lock(arena);
    if (overrun && instruments->overrun.status == XM_OK)
        instruments->overrun = found;
    adopt_cause(&earlier);
}

/* It keeps the lock, and so holds other threads up: a debug arena is not made for speed. */
static XStatus check_guards(Arena *arena) {
    Instruments *instruments = arena->instruments;
    if (instruments->overrun.status != XM_OK) {
        adopt_cause(&instruments->overrun);
        instruments->overrun.status = XM_OK;
        return XM_ERR_ARGUMENT;
    }
    TRY(streams_sync(arena->traits.device));
    for (uint32_t range = 0; range < arena->range_count; range++) {
        for (const Block *block = arena->ranges[range].first; block; block = block->after) {
            const Note *note = find_note(instruments, block);
            if (note && note->has_guards)
                TRY(check_guard(arena->traits.device,
                                (Guarded){block_address(block), note->bytes, block->size}));
        }
    }
    return XM_OK;
}

XStatus arena_check_guards(Arena *arena) {
    TRY(streams_sync(arena->traits.device));
    arena_lock(arena);
    XStatus status = check_guards(arena);
    arena_unlock(arena);
    return status;
}
