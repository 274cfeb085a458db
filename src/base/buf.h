/* Growing buffers. Start with {0}. After a failed allocation every append does nothing, so check once, at the end. */
#ifndef SM_BASE_BUF_H
#define SM_BASE_BUF_H

#include <stdarg.h>

#include "base/error.h"

typedef struct sm_buf {
    char *data; /* NUL-terminated, or NULL before the first append */
    size_t size, capacity;
    bool failed;
} sm_buf;

/* Makes room for `more` bytes and a NUL beyond `size`. */
bool sm_buf_reserve(sm_buf *buf, size_t more);
void sm_buf_append(sm_buf *buf, const void *bytes, size_t size);
void sm_buf_puts(sm_buf *buf, const char *text);
void sm_buf_putc(sm_buf *buf, char byte);
void sm_buf_printf(sm_buf *buf, const char *format, ...) SM_PRINTF(2, 3);
void sm_buf_vprintf(sm_buf *buf, const char *format, va_list arguments) SM_PRINTF(2, 0);
void sm_buf_truncate(sm_buf *buf, size_t size);
const char *sm_buf_text(const sm_buf *buf); /* never NULL */
void sm_buf_free(sm_buf *buf);

/* Hands the text to the caller, who frees it, and empties the buffer. */
sm_status sm_buf_take(sm_buf *buf, char **text, sm_error *error);

/* A new string, or NULL when memory is short. */
char *sm_format(const char *format, ...) SM_PRINTF(1, 2);

/* Grows an array to hold `count` items. Gives the array's new address, or NULL and leaves the old one as it was. */
void *sm_grow(void *items, size_t *capacity, size_t count, size_t item_bytes);

#endif
