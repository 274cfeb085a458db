#include "base/buf.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/arith.h"

void *sm_grow(void *items, size_t *capacity, size_t count, size_t item_bytes)
{
    if (items && count <= *capacity)
        return items;
    uint64_t wanted = sm_max(sm_max(count, 16), sm_mul(*capacity, 2));
    uint64_t bytes = sm_mul(wanted, item_bytes);
    void *grown = bytes > 0 && bytes < PTRDIFF_MAX ? realloc(items, bytes) : NULL;
    if (grown)
        *capacity = wanted;
    return grown;
}

bool sm_buf_reserve(sm_buf *buf, size_t more)
{
    char *data = buf->failed ? NULL : sm_grow(buf->data, &buf->capacity, sm_add(buf->size + 1, more), 1);
    buf->failed = !data;
    if (data) {
        buf->data = data;
        data[buf->size] = '\0';
    }
    return data != NULL;
}

void sm_buf_append(sm_buf *buf, const void *bytes, size_t size)
{
    if (!sm_buf_reserve(buf, size) || !size)
        return;
    memcpy(buf->data + buf->size, bytes, size);
    buf->size += size;
    buf->data[buf->size] = '\0';
}

void sm_buf_puts(sm_buf *buf, const char *text)
{
    sm_buf_append(buf, text, strlen(text));
}

void sm_buf_putc(sm_buf *buf, char byte)
{
    sm_buf_append(buf, &byte, 1);
}

void sm_buf_vprintf(sm_buf *buf, const char *format, va_list arguments)
{
    va_list again;
    va_copy(again, arguments);
    int size = vsnprintf(NULL, 0, format, arguments);
    if (size < 0)
        buf->failed = true;
    else if (sm_buf_reserve(buf, (size_t)size))
        buf->size += (size_t)vsnprintf(buf->data + buf->size, (size_t)size + 1, format, again);
    va_end(again);
}

void sm_buf_printf(sm_buf *buf, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    sm_buf_vprintf(buf, format, arguments);
    va_end(arguments);
}

void sm_buf_truncate(sm_buf *buf, size_t size)
{
    if (size < buf->size) {
        buf->size = size;
        buf->data[size] = '\0';
    }
}

const char *sm_buf_text(const sm_buf *buf)
{
    return buf->data ? buf->data : "";
}

void sm_buf_free(sm_buf *buf)
{
    free(buf->data);
    *buf = (sm_buf){0};
}

sm_status sm_buf_take(sm_buf *buf, char **text, sm_error *error)
{
    if (!sm_buf_reserve(buf, 0)) {
        sm_buf_free(buf);
        *text = NULL;
        return sm_fail_memory(error);
    }
    *text = buf->data;
    *buf = (sm_buf){0};
    return SM_OK;
}

char *sm_format(const char *format, ...)
{
    sm_buf buf = {0};
    char *text;
    va_list arguments;
    va_start(arguments, format);
    sm_buf_vprintf(&buf, format, arguments);
    va_end(arguments);
    sm_buf_take(&buf, &text, NULL);
    return text;
}
