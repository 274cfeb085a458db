/* How a Valkey cluster says which node has a key (Valkey 8, src/cluster.c). */
#ifndef SM_STORE_VALKEY_SLOTS_H
#define SM_STORE_VALKEY_SLOTS_H

#include "store/valkey/link.h"

enum { SM_SLOTS = 16384 };

/* For a name without braces, which would make it a hash tag. */
uint16_t sm_slot_of(const char *name);

/* A node that has the slots from `first` to `last`, or a copy of them. */
typedef struct sm_slot_range {
    sm_endpoint endpoint;
    uint16_t first, last;
    bool replica;
} sm_slot_range;

/* Reads the rest of the reply to CLUSTER SLOTS, which is an array of `count` items, from the node `asked`. */
void sm_slots_read(sm_link *link, int64_t count, const sm_endpoint *asked,
                   void (*found)(void *context, const sm_slot_range *range), void *context);

typedef enum sm_redirect {
    SM_REDIRECT_NONE,
    SM_REDIRECT_MOVED, /* the slot is there from now on */
    SM_REDIRECT_ASK,   /* the slot is on its way there, and this key has gone ahead */
} sm_redirect;

/* Reads the text of an error from the node `asked`. */
sm_redirect sm_redirect_read(const char *text, const sm_endpoint *asked, sm_endpoint *to);

#endif
