#include "failing_alloc.h"

#include <errno.h>
#include <json-c/json.h>
#include <stdatomic.h>

static atomic_long countdown;

void failing_alloc_arm(long nth)
{
    atomic_store(&countdown, nth);
}

bool failing_alloc_disarm(void)
{
    return atomic_exchange(&countdown, 0) <= 0;
}

static bool fails_now(void)
{
    if (atomic_load(&countdown) <= 0 || atomic_fetch_sub(&countdown, 1) != 1)
        return false;
    errno = ENOMEM;
    return true;
}

/* cmake/Tests.cmake reads the function names from the lines that use this macro. */
/* NOLINTBEGIN(bugprone-macro-parentheses) */
#define FAILING(type, name, parameters, arguments)                                                                     \
    type *__real_##name parameters;                                                                                    \
    type *__wrap_##name parameters;                                                                                    \
    type *__wrap_##name parameters                                                                                     \
    {                                                                                                                  \
        return fails_now() ? NULL : __real_##name arguments;                                                           \
    }
/* NOLINTEND(bugprone-macro-parentheses) */

FAILING(void, malloc, (size_t size), (size))
FAILING(void, calloc, (size_t count, size_t size), (count, size))
FAILING(void, realloc, (void *old, size_t size), (old, size))
FAILING(char, strdup, (const char *text), (text))
FAILING(char, strndup, (const char *text, size_t size), (text, size))
FAILING(json_tokener, json_tokener_new_ex, (int depth), (depth))
FAILING(json_object, json_object_new_object, (void), ())
FAILING(json_object, json_object_new_array, (void), ())
FAILING(json_object, json_object_new_string, (const char *text), (text))
FAILING(json_object, json_object_new_int64, (int64_t value), (value))
FAILING(json_object, json_object_new_double, (double value), (value))
FAILING(json_object, json_object_new_boolean, (json_bool value), (value))
