#include "complain.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>

/* Whether a control character of UTF-8's second range begins here. */
static bool is_wide_control(const unsigned char *bytes) {
    return bytes[0] == 0xc2 && bytes[1] >= 0x80 && bytes[1] < 0xa0;
}

bool complain(const char *format, ...) {
    unsigned char message[8192] = "";
    va_list arguments;
    va_start(arguments, format);
    vsnprintf((char *)message + 1, sizeof message - 1, format, arguments);
    va_end(arguments);

    fflush(stdout);
    fprintf(stderr, "%s: ", program_invocation_short_name);
    for (const unsigned char *byte = message + 1; *byte; byte++) {
        bool steers = *byte < ' ' || *byte == 0x7f || is_wide_control(byte) || is_wide_control(byte - 1);
        fprintf(stderr, steers ? "\\x%02x" : "%c", *byte);
    }
    fputc('\n', stderr);
    return false;
}

bool ok(XStatus status) {
    return status == XM_OK || complain("%s", xm_last_error());
}

bool made(const void *result) {
    return result || complain("%s", xm_last_error());
}
