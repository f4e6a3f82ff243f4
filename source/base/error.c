#include "base/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/printable.h"
#include "base/size.h"

static _Thread_local Cause noted;

static _Thread_local struct {
    uint64_t count;
    XStatus status;
    char text[sizeof noted.text + 48];
} published;

/* A chain of causes ends with the first of them, so a long one loses its middle. */
static void note_text(const char *text) {
    const size_t kept = sizeof noted.text / 2 - 4;
    size_t length = strlen(text);
    if (length < sizeof noted.text)
        memcpy(noted.text, text, length + 1);
    else
        (void)snprintf(noted.text, sizeof noted.text, "%.*s...%s", (int)(character_start(text + kept) - text),
                       text, character_start(text + length - kept));
}

void note_cause(XStatus status, const char *format, ...) {
    char text[4 * sizeof noted.text]; /* apart from `noted`, whose text may be an argument */
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    noted.status = status;
    note_text(text);
}

const Cause *noted_cause(void) {
    return &noted;
}

XStatus adopt_cause(const Cause *cause) {
    noted = *cause;
    return noted.status;
}

void publish_cause(const char *call) {
    published.count++;
    published.status = noted.status;
    (void)snprintf(published.text, sizeof published.text, "%s: %s", call, noted.text);
}

XStatus publish_missing(const char *call) {
    if (published.status == XM_OK)
        report_status(call, fail(XM_ERR_ARGUMENT, "a tensor, pool, stream or other handle is NULL"));
    return published.status;
}

uint64_t published_count(void) {
    return published.count;
}

XStatus fail_in_users_code(uint64_t before, XStatus status, const char *problem) {
    return published.count > before ? fail(published.status, "%s", published.text)
                                    : fail(status, "%s", problem);
}

XStatus xm_last_status(void) {
    return published.status;
}

const char *xm_last_error(void) {
    return published.text;
}

const char *xm_status_name(XStatus status) {
#define NAME(status) [status] = #status
    static const char *const names[] = {
        NAME(XM_OK),
        NAME(XM_ERR_ARGUMENT),
        NAME(XM_ERR_SHAPE),
        NAME(XM_ERR_NO_MEMORY),
        NAME(XM_ERR_DEVICE),
        NAME(XM_ERR_IN_USE),
        NAME(XM_ERR_FILE),
        NAME(XM_ERR_NUMERIC),
        NAME(XM_ERR_UNSUPPORTED),
        NAME(XM_ERR_STOPPED),
    };
#undef NAME
    return (size_t)status < COUNT_OF(names) ? names[status] : "unknown status";
}
