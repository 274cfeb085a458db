#include "format/names.h"

#include <stdlib.h>
#include <string.h>

#define XXH_INLINE_ALL /* no library to load, and short keys hash faster */
#include <xxhash.h>

uint64_t sm_name_hash(const char *text, size_t length)
{
    return XXH3_64bits(text, length);
}

static bool grow(sm_names *names)
{
    size_t slot_count = names->slot_count ? 2 * names->slot_count : 128;
    sm_name *items = realloc(names->items, slot_count / 2 * sizeof *items);
    if (!items)
        return false;
    names->items = items;
    uint32_t *slots = calloc(slot_count, sizeof *slots);
    if (!slots)
        return false;
    for (size_t i = 0; i < names->count; i++) {
        size_t slot = items[i].hash & (slot_count - 1);
        while (slots[slot])
            slot = (slot + 1) & (slot_count - 1);
        slots[slot] = (uint32_t)i + 1;
    }
    free(names->slots);
    names->slots = slots;
    names->slot_count = slot_count;
    return true;
}

bool sm_names_intern(sm_names *names, const char *text, size_t length, size_t *number)
{
    if (2 * names->count == names->slot_count && !grow(names))
        return false;
    uint64_t hash = sm_name_hash(text, length);
    size_t slot = hash & (names->slot_count - 1);
    for (; names->slots[slot]; slot = (slot + 1) & (names->slot_count - 1)) {
        *number = names->slots[slot] - 1;
        const sm_name *name = &names->items[*number];
        if (name->hash == hash && name->length == length && memcmp(name->text, text, length) == 0)
            return true;
    }
    char *copy = malloc(length + 1);
    if (!copy)
        return false;
    memcpy(copy, text, length);
    copy[length] = '\0';
    *number = names->count++;
    names->items[*number] = (sm_name){copy, length, hash};
    names->slots[slot] = (uint32_t)names->count;
    return true;
}

void sm_names_clear(sm_names *names)
{
    for (size_t i = 0; i < names->count; i++)
        free(names->items[i].text);
    free(names->items);
    free(names->slots);
    *names = (sm_names){0};
}
