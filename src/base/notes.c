#include "base/notes.h"

#include <stdlib.h>
#include <string.h>

#include "base/buf.h"

static bool holds(const sm_notes *notes, const char *code, const char *message)
{
    for (size_t i = 0; i < notes->count; i++)
        if (!strcmp(notes->items[i].code, code) && (!message || !strcmp(notes->items[i].message, message)))
            return true;
    return false;
}

void sm_notes_add(sm_notes *notes, const char *code, const char *format, ...)
{
    /* One allocation holds the code and, after its NUL, the message. */
    sm_buf text = {0};
    size_t message_at = strlen(code) + 1;
    sm_buf_append(&text, code, message_at);
    va_list arguments;
    va_start(arguments, format);
    sm_buf_vprintf(&text, format, arguments);
    va_end(arguments);
    sm_note *items = text.failed ? NULL : sm_grow(notes->items, &notes->capacity, notes->count + 1, sizeof *items);
    if (!items) {
        notes->failed = true;
        sm_buf_free(&text);
        return;
    }
    notes->items = items;
    sm_text_make_printable(text.data + message_at);
    if (holds(notes, code, text.data + message_at))
        sm_buf_free(&text);
    else
        items[notes->count++] = (sm_note){text.data, text.data + message_at};
}

void sm_notes_extend(sm_notes *notes, const sm_notes *more)
{
    notes->failed |= more->failed;
    for (size_t i = 0; i < more->count; i++)
        sm_notes_add(notes, more->items[i].code, "%s", more->items[i].message);
}

bool sm_notes_has(const sm_notes *notes, const char *code)
{
    return holds(notes, code, NULL);
}

void sm_notes_free(sm_notes *notes)
{
    for (size_t i = 0; i < notes->count; i++)
        free(notes->items[i].code);
    free(notes->items);
    *notes = (sm_notes){0};
}
