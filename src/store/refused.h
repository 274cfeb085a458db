/* The last blocks that a tier had no room for. When a chain is longer than the tier, each further block would push out
 * a piece of the prefix that it hangs from, until only a useless tail was left. So a tier turns away the children of
 * the blocks in this list, and lists them in turn. Start with {0}. */
#ifndef SM_STORE_REFUSED_H
#define SM_STORE_REFUSED_H

#include <stdbool.h>
#include <stdint.h>

#include "base/arith.h"

typedef struct sm_refused {
    int64_t ids[256];
    uint8_t next;
} sm_refused;

static inline void sm_refused_add(sm_refused *refused, int64_t id)
{
    refused->ids[refused->next++] = id;
}

static inline bool sm_refused_has(const sm_refused *refused, int64_t id)
{
    for (unsigned i = 0; id && i < SM_COUNT(refused->ids); i++)
        if (refused->ids[i] == id)
            return true;
    return false;
}

#endif
