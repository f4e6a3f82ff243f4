/* Those who watch a pool's blocks: the trace, the sanitizers, and a debug pool's guards. Where nothing else
 * is said, a function is for a pool with a watch, under its lock. */
#ifndef XMEM_MEM_INSTRUMENT_H
#define XMEM_MEM_INSTRUMENT_H

#include "mem/pool_record.h"

/* For any pool, new or ending. The first gives it a watch and guard bytes if anyone wants them. */
XStatus instrument_begin(XMem *pool);
void instrument_end(XMem *pool);

/* For any pool: whether touching a block's padding would count as an overrun. */
bool instrument_minds_padding(const XMem *pool);

/* For any pool: the memory is about to go back to where it came from. */
void instrument_forget(const XMem *pool, void *memory, size_t bytes);

/* In a debug pool the first and the last wait for the device, and may unlock. */
void instrument_taken(XMem *pool, Block *block, size_t bytes);
void instrument_split(XMem *pool, const Block *whole, const size_t *bytes, size_t count,
                      Block *const *members);
void instrument_freed(XMem *pool, Block *block, Stamp last_use);

/* Lets the library touch what a program may not, or forbids it again: all of a block that is `idle`, or else
 * what follows the bytes that were asked for. */
void instrument_open(XMem *pool, const Block *block, bool idle);
void instrument_close(XMem *pool, const Block *block, bool idle);

#endif
