/* Opening a TCP connection, and waiting on one, for no longer than a call's patience. */
#ifndef SM_STORE_VALKEY_DIAL_H
#define SM_STORE_VALKEY_DIAL_H

#include "store/valkey/address.h"

/* How long one call may still wait. Waiting uses it up and moving bytes earns it back, so a large transfer may take its
 * time, but a server that is silent or only trickles runs it out. */
typedef struct sm_patience {
    uint64_t left_ns, most_ns;
    uint64_t ns_per_byte;
    uint64_t waited_ns; /* in all */
} sm_patience;

void sm_patience_earn(sm_patience *patience, size_t bytes);

/* Waits for `events`, as poll(2) names them. Gives 0 or an errno, which is ETIMEDOUT when patience runs out. */
int sm_patience_wait(sm_patience *patience, int socket, short events);

/* Gives 0 and a socket that never blocks, or an errno, which is ENXIO if the host's name has no address. */
int sm_dial(const sm_endpoint *endpoint, sm_patience *patience, int *socket);

#endif
