/* json-c's own writer prints NaN, passes broken UTF-8 on, and drops text silently when memory is short. */
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "base/arith.h"
#include "base/json.h"
#include "base/text.h"
#include "base/units.h"

static void write_string(sm_buf *out, const char *text)
{
    size_t size = strlen(text);
    sm_buf_putc(out, '"');
    for (size_t at = 0; at < size;) {
        uint32_t character = 0xFFFD;
        at += sm_max(sm_utf8_read(text + at, size - at, &character), 1);
        if (character == '"' || character == '\\')
            sm_buf_printf(out, "\\%c", (char)character);
        else if (!sm_is_printable(character))
            sm_buf_printf(out, "\\u%04" PRIx32, character);
        else
            sm_utf8_append(out, character);
    }
    sm_buf_putc(out, '"');
}

static void write_real(sm_buf *out, double value)
{
    sm_short_text number = sm_real_text(value);
    if (isfinite(value))
        sm_buf_printf(out, "%s%s", number.text, strpbrk(number.text, ".e") ? "" : ".0");
    else
        sm_buf_puts(out, "null");
}

static void start_member(sm_buf *out, size_t index, sm_doc_style style, int depth)
{
    if (index)
        sm_buf_puts(out, style == SM_DOC_SPACED ? ", " : ",");
    if (style == SM_DOC_PRETTY)
        sm_buf_printf(out, "\n%*s", 2 * depth, "");
}

static void write_value(sm_buf *out, const json_object *value, sm_doc_style style, int depth);

static void write_container(sm_buf *out, const json_object *container, sm_doc_style style, int depth)
{
    bool is_array = json_object_is_type(container, json_type_array);
    size_t index = 0;
    sm_buf_putc(out, is_array ? '[' : '{');
    for (; index < sm_json_length(container); index++) {
        start_member(out, index, style, depth + 1);
        write_value(out, json_object_array_get_idx(container, index), style, depth + 1);
    }
    struct lh_entry *entry = is_array ? NULL : json_object_get_object(container)->head;
    for (; entry; entry = entry->next) {
        start_member(out, index++, style, depth + 1);
        write_string(out, lh_entry_k(entry));
        sm_buf_puts(out, style == SM_DOC_COMPACT ? ":" : ": ");
        write_value(out, lh_entry_v(entry), style, depth + 1);
    }
    if (index)
        start_member(out, 0, style, depth);
    sm_buf_putc(out, is_array ? ']' : '}');
}

static void write_value(sm_buf *out, const json_object *value, sm_doc_style style, int depth)
{
    switch (json_object_get_type(value)) {
    case json_type_null:
        sm_buf_puts(out, "null");
        break;
    case json_type_boolean:
        sm_buf_puts(out, json_object_get_boolean(value) ? "true" : "false");
        break;
    case json_type_int:
        if (json_object_get_int64(value) < 0)
            sm_buf_printf(out, "%" PRId64, json_object_get_int64(value));
        else
            sm_buf_printf(out, "%" PRIu64, json_object_get_uint64(value));
        break;
    case json_type_double:
        write_real(out, json_object_get_double(value));
        break;
    case json_type_string:
        write_string(out, sm_json_as_string(value));
        break;
    default:
        write_container(out, value, style, depth);
    }
}

void sm_json_write(sm_buf *out, const json_object *value, sm_doc_style style)
{
    write_value(out, value, style, 0);
}
