/* Scanning JSON that arrives in pieces, for the two files too large for a tree.
 *
 * The text is read in units (one member of an object, say). A unit that runs into the end of what
 * has arrived is tried again later, so the functions here need not know about pieces. NUL bytes
 * follow the text, and no token holds one: that spares every loop a test for the end. */
#ifndef SM_FORMAT_SCAN_H
#define SM_FORMAT_SCAN_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include "servemem/core.h"

#define SM_SCAN_MAX_DEPTH 64
#define SM_SCAN_MAX_UNIT_BYTES (32U << 20) /* more than huggingface_hub allows a whole header */

/* When a function returns false, `at` is the offending byte and `wanted` what should be there. */
typedef struct sm_cursor {
    char *at;
    const char *wanted;
} sm_cursor;

/* The bytes between a string's quotes. */
typedef struct sm_quoted {
    char *start;
    size_t length;
    bool escaped;
} sm_quoted;

/* Reads one unit and moves the cursor past it. A fault of syntax is left in `cursor->wanted`,
 * with SM_OK returned; nothing may have been acted on in that case. */
typedef sm_status (*sm_scan_unit)(void *context, sm_cursor *cursor, sm_error *error);

typedef struct sm_scan {
    const char *subject; /* for messages: "the header" */
    sm_scan_unit unit;
    void *context;
    char *text; /* what no unit has consumed yet */
    size_t size;
    size_t capacity;
    size_t retry_size; /* an unfinished unit waits until it has doubled, which keeps work linear */
    uint64_t offset;   /* of `text` in the file */
} sm_scan;

sm_status sm_scan_feed(sm_scan *scan, const void *bytes, size_t size, sm_error *error);
/* Reads what is left. An unfinished unit is now an error. */
sm_status sm_scan_end(sm_scan *scan, sm_error *error);
void sm_scan_clear(sm_scan *scan);

static inline void sm_scan_space(sm_cursor *cursor)
{
    char *at = cursor->at;
    while (*at == ' ' || *at == '\n' || *at == '\r' || *at == '\t')
        at++;
    cursor->at = at;
}

static inline bool sm_scan_accept(sm_cursor *cursor, char mark)
{
    if (*cursor->at != mark) {
        sm_scan_space(cursor);
        if (*cursor->at != mark)
            return false;
    }
    cursor->at++;
    return true;
}

static inline bool sm_scan_reject(sm_cursor *cursor, const char *wanted)
{
    cursor->wanted = wanted;
    return false;
}

static inline bool sm_scan_expect(sm_cursor *cursor, char mark, const char *wanted)
{
    return sm_scan_accept(cursor, mark) || sm_scan_reject(cursor, wanted);
}

bool sm_scan_string(sm_cursor *cursor, sm_quoted *out);
/* A string and the colon after it. */
bool sm_scan_key(sm_cursor *cursor, sm_quoted *out);
bool sm_scan_unsigned(sm_cursor *cursor, uint64_t *out);
/* Passes over a value of any type. */
bool sm_scan_skip(sm_cursor *cursor);

/* Resolves the escapes of a scanned string into `out`, with a terminator. False if it is too long. */
bool sm_quoted_decode(const sm_quoted *quoted, char *out, size_t capacity, size_t *length);
bool sm_quoted_equals_escaped(const sm_quoted *quoted, const char *word);

static inline bool sm_quoted_equals(const sm_quoted *quoted, const char *word)
{
    if (quoted->escaped)
        return sm_quoted_equals_escaped(quoted, word);
    return quoted->length == strlen(word) && memcmp(quoted->start, word, strlen(word)) == 0;
}

#endif
