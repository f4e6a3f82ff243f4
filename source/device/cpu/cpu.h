/* The parts of the host's back end. Their contracts are in device/backend.h. */
#ifndef XMEM_DEVICE_CPU_CPU_H
#define XMEM_DEVICE_CPU_CPU_H

#include "base/error.h"
#include "base/size.h"
#include "device/backend.h"

XStatus cpu_allocate(const Device *device, size_t bytes, void **memory);
void cpu_release(const Device *device, void *memory, size_t bytes);
void *cpu_reserve(const Device *device, size_t bytes);
XStatus cpu_map_pages(const Device *device, void *pages, size_t bytes, size_t page);
void cpu_unmap_pages(const Device *device, void *pages, size_t bytes, size_t page);

XStatus cpu_stream_create(const Device *device, void **handle);
XStatus cpu_call(Queue queue, void (*function)(void *argument), void *argument);
XStatus cpu_event_create(const Device *device, void **event);
XStatus cpu_event_record(Queue queue, void *event);
XStatus cpu_event_sync(const Device *device, void *event);
bool cpu_event_passed(const Device *device, void *event);

XStatus cpu_copy_strided(Queue queue, const StridedCopy *copy);
bool cpu_copy_tiled(const StridedCopy *copy); /* false, having done nothing, if it has no tiling */
XStatus cpu_scatter(Queue queue, const Scatter *scatter);
XStatus cpu_fill(Queue queue, void *memory, unsigned char value, size_t bytes);
XStatus cpu_slide(Queue queue, Piece piece);

#endif
