#include "units.h"

#include <ctype.h>
#include <math.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

/* The bytes that a suffix stands for; 0 if it is none. */
static long double suffix_bytes(const char *suffix) {
    static const char prefixes[] = "KMGT";
    if (*suffix == '\0' || strcasecmp(suffix, "B") == 0)
        return 1;
    const char *prefix = strchr(prefixes, toupper((unsigned char)*suffix++));
    if (!prefix)
        return 0;
    long double power = (long double)(prefix - prefixes + 1);
    if (*suffix == '\0' || strcasecmp(suffix, "i") == 0 || strcasecmp(suffix, "iB") == 0)
        return powl(1024, power);
    return strcasecmp(suffix, "B") == 0 ? powl(1000, power) : 0;
}

bool parse_size(const char *text, size_t *bytes) {
    char *end = NULL;
    long double number = strtold(text, &end);
    if (end == text || end != text + strspn(text, "0123456789."))
        return false;
    long double unit = suffix_bytes(end + strspn(end, " "));
    if (unit == 0 || (unit == 1 && number != floorl(number)) || number * unit > PTRDIFF_MAX)
        return false;
    *bytes = (size_t)roundl(number * unit);
    return true;
}

Label count_label(size_t count) {
    char digits[24];
    int length = snprintf(digits, sizeof digits, "%zu", count);
    Label label = {""};
    char *next = label.text;
    for (int i = 0; i < length; i++) {
        if (i > 0 && (length - i) % 3 == 0)
            *next++ = ',';
        *next++ = digits[i];
    }
    return label;
}

Unit unit_for(size_t bytes) {
    static const char *const names[] = {"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
    size_t power = 0;
    for (; bytes >= 1024; bytes /= 1024)
        power++;
    return (Unit){(size_t)1 << 10 * power, names[power]};
}

Label size_label(size_t bytes) {
    Unit unit = unit_for(bytes);
    Label label;
    snprintf(label.text, sizeof label.text, "%.*f %s", unit.bytes == 1 ? 0 : 2,
             (double)bytes / (double)unit.bytes, unit.name);
    return label;
}

Label seconds_label(double seconds) {
    static const char *const names[] = {"s", "ms", "us", "ns"};
    size_t power = 0;
    for (; seconds < 1 && power < 3; power++)
        seconds *= 1000;
    Label label;
    snprintf(label.text, sizeof label.text, "%.*f %s", seconds < 100 ? 1 : 0, seconds, names[power]);
    return label;
}

double seconds_now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}
