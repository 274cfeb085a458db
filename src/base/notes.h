/* Lists of {code, message}: warnings, assumptions, refusals. Start with {0}; a failed allocation sets `failed`. */
#ifndef SM_BASE_NOTES_H
#define SM_BASE_NOTES_H

#include "base/error.h"

typedef struct sm_note {
    char *code;    /* snake_case, for programs; part of the contract */
    char *message; /* a printable sentence, for people */
} sm_note;

typedef struct sm_notes {
    sm_note *items;
    size_t count, capacity;
    bool failed;
} sm_notes;

/* A note that the list already has is not added again. */
void sm_notes_add(sm_notes *notes, const char *code, const char *format, ...) SM_PRINTF(3, 4);
void sm_notes_extend(sm_notes *notes, const sm_notes *more);
bool sm_notes_has(const sm_notes *notes, const char *code);
void sm_notes_free(sm_notes *notes);

#endif
