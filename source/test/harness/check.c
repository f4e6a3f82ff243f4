/* The checks behind the macros of harness.h. */
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "test/harness.h"

#define EXPECT(site, condition, ...) \
    ((condition) ? test_count_check() : test_fail((site).file, (site).line, __VA_ARGS__))

void check_equal(Site site, int64_t actual, int64_t expected) {
    EXPECT(site, actual == expected, "%s is %" PRId64 ", not %" PRId64, site.text, actual, expected);
}

void check_between(Site site, int64_t actual, int64_t least, int64_t most) {
    EXPECT(site, least <= actual && actual <= most, "%s is %" PRId64 ", not from %" PRId64 " to %" PRId64,
           site.text, actual, least, most);
}

void check_near(Site site, double actual, double expected, double tolerance) {
    EXPECT(site, actual == expected || fabs(actual - expected) <= tolerance,
           "%s is %.17g, not within %g of %.17g", site.text, actual, tolerance, expected);
}

void check_text(Site site, const char *actual, const char *expected) {
    EXPECT(site, actual != NULL, "%s is NULL", site.text);
    EXPECT(site, strcmp(actual, expected) == 0, "%s is \"%s\", not \"%s\"", site.text, actual, expected);
}

void check_bytes(Site site, const void *actual, const void *expected, size_t bytes) {
    EXPECT(site, actual != NULL, "%s is NULL", site.text);
    if (bytes == 0 || memcmp(actual, expected, bytes) == 0)
        return;

    const uint8_t *is = actual;
    const uint8_t *should_be = expected;
    size_t first = 0;
    size_t wrong = 0;
    for (size_t i = bytes; i-- > 0;) {
        if (is[i] != should_be[i]) {
            first = i;
            wrong++;
        }
    }
    test_fail(site.file, site.line, "%s has %zu of %zu bytes wrong; byte %zu is 0x%02x, not 0x%02x",
              site.text, wrong, bytes, first, is[first], should_be[first]);
}

void check_holds(Site site, const XTensor *tensor, const void *expected, size_t bytes) {
    /* Not zeros, so that a read that leaves some out shows. */
    uint8_t *values = memset(uncounted_alloc(bytes), 0xa5, bytes);
    XStatus status = xm_read(tensor, values, bytes);
    EXPECT(site, status == XM_OK, "reading %s gives %s", site.text, xm_status_name(status));
    check_bytes(site, values, expected, bytes);
    free(values);
}

void check_ok(Site site, XStatus status) {
    EXPECT(site, status == XM_OK, "%s gives %s", site.text, xm_status_name(status));
}

void check_failure(Site site, XStatus status, XStatus expected, const char *const *words) {
    EXPECT(site, status == expected, "%s gives %s, not %s", site.text, xm_status_name(status),
           xm_status_name(expected));
    EXPECT(site, xm_last_status() == expected, "%s does not publish its status", site.text);
    for (; *words; words++)
        EXPECT(site, strstr(xm_last_error(), *words), "the message of %s lacks \"%s\"", site.text, *words);
}
