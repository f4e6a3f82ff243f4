#include "device/cpu/cpu.h"

const Backend cpu_backend = {
    .allocate = cpu_allocate,
    .release = cpu_release,
    .reserve = cpu_reserve,
    .unreserve = cpu_release,
    .map = cpu_map_pages,
    .unmap = cpu_unmap_pages,
    .stream_create = cpu_stream_create,
    .call = cpu_call,
    .event_create = cpu_event_create,
    .event_record = cpu_event_record,
    .event_sync = cpu_event_sync,
    .event_passed = cpu_event_passed,
    .copy_strided = cpu_copy_strided,
    .scatter = cpu_scatter,
    .fill = cpu_fill,
    .slide = cpu_slide,
};
