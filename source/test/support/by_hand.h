/* What a user does to a device without the library: work on raw addresses, and streams of their own. */
#ifndef XMEM_TEST_SUPPORT_BY_HAND_H
#define XMEM_TEST_SUPPORT_BY_HAND_H

#include "device/stream.h"
#include "test/harness.h"

/* The thread's current stream on the device. On the host, work runs at once. */
Queue current_queue(int dev_id);

/* A stream on the device under test that the library knows nothing of. */
Queue own_queue_new(void);
void own_queue_destroy(Queue queue);

/* Each is queued, on memory of the queue's device. Reading waits. */
void raw_fill(Queue queue, void *address, uint8_t value, size_t bytes);
void raw_write(Queue queue, void *address, const void *values, size_t bytes);
void raw_read(Queue queue, const void *address, void *values, size_t bytes);

#define CHECK_RAW(queue, address, expected, bytes) check_raw(SITE(#address), queue, address, expected, bytes)
void check_raw(Site site, Queue queue, const void *address, const void *expected, size_t bytes);

/* A test's buffer with one value in all its bytes. */
uint8_t *bytes_of(uint8_t value, size_t bytes);

/* Work that holds up a stream until the test lets it go, to show what does not wait for that stream. */
typedef struct Barrier Barrier;
Barrier *barrier_close(XStream *stream);

/* False if the barrier has given way by itself, which it does only so that a wrong wait fails and does not
 * hang. */
bool barrier_open(Barrier *barrier);

#endif
