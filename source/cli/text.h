/* Showing text that came from outside, such as a file's name. Whatever is not printable UTF-8 is written as
 * \xNN, so it can neither steer a terminal nor break a document. */
#ifndef XMEM_CLI_TEXT_H
#define XMEM_CLI_TEXT_H

#include <stdio.h>

void text_print(FILE *file, const char *text);

/* As the content of an XML element, cut off with an ellipsis after about `most` characters. */
void text_print_xml(FILE *file, const char *text, size_t most);

#endif
