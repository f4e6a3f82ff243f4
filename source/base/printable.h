/* Making any bytes harmless to a terminal, a JSON writer or a reader's eye. */
#ifndef XMEM_BASE_PRINTABLE_H
#define XMEM_BASE_PRINTABLE_H

/* Valid UTF-8 on one line, from which the bytes can be told: a backslash becomes \\, and each byte of broken
 * UTF-8, of a control character or of one that reorders text becomes \xNN. For free(); NULL without memory.
 */
char *printable_copy(const char *bytes);

/* Of the UTF-8 character that a byte belongs to. It looks back by three bytes at most. */
static inline const char *character_start(const char *within) {
    for (int back = 0; back < 3 && (*within & 0xc0) == 0x80; back++)
        within--;
    return within;
}

#endif
