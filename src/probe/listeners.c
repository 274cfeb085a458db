#include "probe/listeners.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "probe/procfs.h"

static void add_listener(sm_listeners *listeners, int family, const uint32_t address[4], uint64_t inode)
{
    if (listeners->count == SM_MAX_LISTENERS)
        return;
    listeners->inodes[listeners->count++] = inode;
    if (listeners->count > 1)
        return;
    char text[INET6_ADDRSTRLEN] = "";
    (void)inet_ntop(family, address, text, sizeof text);
    if (family == AF_INET)
        (void)snprintf(listeners->host, sizeof listeners->host, "%s", address[0] == INADDR_ANY ? "127.0.0.1" : text);
    else
        (void)snprintf(listeners->host, sizeof listeners->host, "[%s]", strcmp(text, "::") == 0 ? "::1" : text);
}

/* Reads the answer to a sock_diag(7) dump. */
static bool read_dump(int link, uint16_t port, sm_listeners *listeners)
{
    _Alignas(struct nlmsghdr) char answer[32768];
    ssize_t got = 0;
    while ((got = recv(link, answer, sizeof answer, 0)) > 0) {
        struct nlmsghdr header;
        for (size_t at = 0; at + sizeof header <= (size_t)got; at += NLMSG_ALIGN(header.nlmsg_len)) {
            struct inet_diag_msg entry;
            int result = 0;
            memcpy(&header, answer + at, sizeof header);
            if (header.nlmsg_len < sizeof header + sizeof result || header.nlmsg_len > (size_t)got - at)
                return false;
            memcpy(&result, answer + at + sizeof header, sizeof result);
            if (header.nlmsg_type != SOCK_DIAG_BY_FAMILY || header.nlmsg_len < sizeof header + sizeof entry)
                return header.nlmsg_type == NLMSG_DONE && result == 0;
            memcpy(&entry, answer + at + sizeof header, sizeof entry);
            if (ntohs(entry.id.idiag_sport) == port)
                add_listener(listeners, entry.idiag_family, entry.id.idiag_src, entry.idiag_inode);
        }
    }
    return false;
}

static bool ask_kernel(int link, uint8_t family, uint16_t port, sm_listeners *listeners)
{
    struct {
        struct nlmsghdr header;
        struct inet_diag_req_v2 request;
    } message = {
        {.nlmsg_len = sizeof message, .nlmsg_type = SOCK_DIAG_BY_FAMILY, .nlmsg_flags = NLM_F_REQUEST | NLM_F_DUMP},
        {.sdiag_family = family, .sdiag_protocol = IPPROTO_TCP, .idiag_states = 1U << TCP_LISTEN},
    };
    return send(link, &message, sizeof message, 0) == sizeof message && read_dump(link, port, listeners);
}

void sm_listeners_find(uint16_t port, sm_listeners *listeners)
{
    listeners->count = 0;
    int link = socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC, NETLINK_SOCK_DIAG);
    bool answered =
        link >= 0 && ask_kernel(link, AF_INET, port, listeners) && ask_kernel(link, AF_INET6, port, listeners);
    if (link >= 0)
        (void)close(link);
    if (!answered)
        sm_listeners_find_in_proc(port, listeners);
}

/* A row is "0: 0100007F:1F40 00000000:0000 0A 0:0 0:0 0 1000 0 12345 ...", the address in 32-bit words of the host. */
static void read_table(const char *path, int family, uint16_t port, sm_listeners *listeners)
{
    FILE *table = fopen(path, "re");
    if (!table)
        return;
    char row[512];
    while (fgets(row, sizeof row, table)) {
        char hex[33] = "";
        char local_port[5];
        char state[3];
        char inode[21];
        if (sscanf(row, "%*s %32[0-9A-F]:%4s %*s %2s %*s %*s %*s %*s %*s %20s", hex, local_port, state, inode) != 4 ||
            strtoul(state, NULL, 16) != TCP_LISTEN || strtoul(local_port, NULL, 16) != port)
            continue;
        uint32_t address[4];
        for (size_t i = 0; i < 4; i++) {
            char word[9] = "";
            memcpy(word, hex + 8 * i, 8);
            address[i] = (uint32_t)strtoul(word, NULL, 16);
        }
        add_listener(listeners, family, address, strtoull(inode, NULL, 10));
    }
    (void)fclose(table);
}

void sm_listeners_find_in_proc(uint16_t port, sm_listeners *listeners)
{
    listeners->count = 0;
    read_table("/proc/net/tcp", AF_INET, port, listeners);
    read_table("/proc/net/tcp6", AF_INET6, port, listeners);
}

typedef struct {
    sm_listeners unclaimed;
    int folder;
} claim;

static void claim_descriptor(int descriptor, void *context)
{
    static const char prefix[] = "socket:[";
    claim *search = context;
    char name[16];
    char target[64] = "";
    (void)snprintf(name, sizeof name, "%d", descriptor);
    if (readlinkat(search->folder, name, target, sizeof target - 1) < 0 || strncmp(target, prefix, strlen(prefix)) != 0)
        return;
    uint64_t inode = strtoull(target + strlen(prefix), NULL, 10);
    sm_listeners *left = &search->unclaimed;
    for (size_t i = 0; i < left->count; i++)
        if (left->inodes[i] == inode)
            left->inodes[i] = left->inodes[--left->count];
}

bool sm_listeners_belong_to(const sm_listeners *listeners, const sm_sampler *sampler)
{
    claim search = {.unclaimed = *listeners};
    pid_t pid = 0;
    for (size_t i = 0; search.unclaimed.count > 0 && (pid = sm_sampler_process(sampler, i)) != 0; i++) {
        search.folder = sm_proc_open(pid, "fd");
        if (search.folder < 0)
            continue;
        sm_proc_each_number(search.folder, claim_descriptor, &search);
        (void)close(search.folder);
    }
    return listeners->count > 0 && search.unclaimed.count == 0;
}

/* A row is "0000000000000000: 00000002 00000000 00010000 0001 01 12345 /path"; that flag marks a listener. */
bool sm_socket_belongs_to(const char *path, const sm_sampler *sampler)
{
    sm_listeners listeners = {0};
    FILE *table = access(path, F_OK) == 0 ? fopen("/proc/net/unix", "re") : NULL;
    if (!table)
        return false;
    char row[512];
    while (fgets(row, sizeof row, table) && listeners.count < SM_MAX_LISTENERS) {
        char inode[21];
        char bound[128];
        if (sscanf(row, "%*s %*s %*s 00010000 %*s %*s %20s %127[^\n]", inode, bound) == 2 && strcmp(bound, path) == 0)
            listeners.inodes[listeners.count++] = strtoull(inode, NULL, 10);
    }
    (void)fclose(table);
    return sm_listeners_belong_to(&listeners, sampler);
}
