/* Who listens on a TCP port or a Unix socket, found without connecting to it. */
#ifndef SM_PROBE_LISTENERS_H
#define SM_PROBE_LISTENERS_H

#include <netinet/in.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "probe/sampler.h"

#define SM_MAX_LISTENERS 64

typedef struct {
    size_t count; /* several with SO_REUSEPORT, or with an address of each family */
    uint64_t inodes[SM_MAX_LISTENERS];
    char host[INET6_ADDRSTRLEN + 2]; /* where this machine reaches the first, as written in a URL */
} sm_listeners;

void sm_listeners_find(uint16_t port, sm_listeners *listeners);

/* The same from /proc/net, which sm_listeners_find falls back on: it costs a hundred times more. */
void sm_listeners_find_in_proc(uint16_t port, sm_listeners *listeners);

/* Whether there is a listener, and the sampled processes hold every one. */
bool sm_listeners_belong_to(const sm_listeners *listeners, const sm_sampler *sampler);

/* Whether the sampled processes hold a Unix socket that listens at `path`, spelled as they spelled it. */
bool sm_socket_belongs_to(const char *path, const sm_sampler *sampler);

#endif
