/* Making any bytes harmless to a terminal, a JSON writer or a reader's eye. */
#ifndef XMEM_BASE_PRINTABLE_H
#define XMEM_BASE_PRINTABLE_H

/* Valid UTF-8 on one line, from which the bytes can be told: a backslash becomes \\, and each byte of broken
 * UTF-8, of a control character or of one that reorders text becomes \xNN. For free(); NULL without memory.
 */
char *printable_copy(const char *bytes);

#endif
