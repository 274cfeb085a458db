/* A failure in one line, and what mends it. */
#ifndef SM_RUN_LOG_CAUSE_H
#define SM_RUN_LOG_CAUSE_H

#include "run/log/state.h"

typedef struct {
    const char *code, *message;
    char flags[120]; /* words separated by spaces; empty when no flag mends it */
} sm_log_fix;

typedef struct {
    const char *code;
    char message[720];
    sm_log_fix fixes[4]; /* the best first */
    size_t fix_count;
} sm_log_diagnosis;

void sm_log_diagnose(const sm_log_state *state, sm_log_diagnosis *out);

#endif
