/* A set of names, each numbered in the order of its arrival. Zeroed memory is an empty set. */
#ifndef SM_FORMAT_NAMES_H
#define SM_FORMAT_NAMES_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct sm_name {
    char *text; /* terminated */
    size_t length;
    uint64_t hash;
} sm_name;

typedef struct sm_names {
    sm_name *items;
    size_t count;
    uint32_t *slots; /* an item's number + 1; twice as many as there is room for items */
    size_t slot_count;
} sm_names;

uint64_t sm_name_hash(const char *text, size_t length);
/* Finds a name or adds a copy of it, which raises `count`. False when memory runs out. */
bool sm_names_intern(sm_names *names, const char *text, size_t length, size_t *number);
void sm_names_clear(sm_names *names);

#endif
