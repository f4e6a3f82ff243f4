/* Checks in a forked child. */
#ifndef XMEM_TEST_SUPPORT_CHILD_H
#define XMEM_TEST_SUPPORT_CHILD_H

#include "test/support/sample.h"

/* For where the harness cannot report: in a child, and after main. */
#define REQUIRE(condition) ((condition) ? (void)0 : give_up(SITE(#condition)))
_Noreturn void give_up(Site site);

bool holds_its_values(const Sample *sample);

/* Runs the body in a child, which must end well within a minute. */
void check_child(void (*body)(const List *list), const List *list);

#endif
