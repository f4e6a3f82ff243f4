/* The instruments on an arena's blocks: the trace, the sanitizers, and a debug arena's guards. Where nothing
 * else is said, a function is for an arena that has any, under its lock. */
#ifndef XMEM_MEM_INSTRUMENT_H
#define XMEM_MEM_INSTRUMENT_H

#include "mem/arena_record.h"

/* For any arena, new or ending. The first gives it instruments and guard bytes if anyone wants them. */
XStatus instrument_begin(Arena *arena);
void instrument_end(Arena *arena);

/* For any arena: whether touching a block's padding would count as an overrun. */
bool instrument_minds_padding(const Arena *arena);

/* For any arena: the memory is about to go back to where it came from. */
void instrument_forget(const Arena *arena, void *memory, size_t bytes);

/* In a debug arena the first and the last wait for the device, and may unlock. */
void instrument_taken(Arena *arena, Block *block, size_t bytes);
void instrument_split(Arena *arena, const Block *whole, const size_t *bytes, size_t count,
                      Block *const *members);
void instrument_freed(Arena *arena, Block *block, Stamp last_use);

/* Lets the library touch what a program may not, or forbids it again: all of a block that is `idle`, or else
 * what follows the bytes that were asked for. */
void instrument_open(Arena *arena, const Block *block, bool idle);
void instrument_close(Arena *arena, const Block *block, bool idle);

#endif
