/* Fails the Nth allocation that the library asks for, from libc or from json-c. Including this header links it in. */
#ifndef TESTS_FAILING_ALLOC_H
#define TESTS_FAILING_ALLOC_H

#include <stdbool.h>

/* The first allocation after this call is number 1. */
void failing_alloc_arm(long nth);

/* Lets every allocation through again, and says whether the Nth was reached. */
bool failing_alloc_disarm(void);

#endif
