/* A request's words, understood: servemem's options, the engine with its flags, and the model. */
#ifndef SM_PLAN_SUBJECT_H
#define SM_PLAN_SUBJECT_H

#include "model/description.h"
#include "plan/launch.h"
#include "plan/request.h"

typedef struct sm_subject {
    sm_request *request;
    sm_launch launch;
    sm_args options;      /* servemem's own */
    sm_words other_words; /* the rest of those before "--" */

    const sm_engine *engine;
    bool engine_was_named;
    const char *version;
    uint64_t release;
    sm_args args;           /* the engine's */
    sm_buf constants;       /* the text of --constants */
    const char *named;      /* the model among the words before "--", or NULL */
    const char *served;     /* the model among the launch line's words, or NULL */
    sm_buf name, projector; /* as paths of this machine */
    sm_model_address address;
    const sm_model *model;

    sm_notes warnings, assumptions;
} sm_subject;

/* Reads the words, and opens nothing but a --config file. Free `subject` even on failure. */
sm_status sm_subject_read(sm_request *request, sm_subject *subject, sm_error *error);

/* Opens the model, unless `model` is set already, and settles the engine and its version. */
sm_status sm_subject_open(sm_subject *subject, sm_error *error);

/* The model's name in a launch line. */
const char *sm_subject_served_name(const sm_subject *subject);

/* Opens a second model for an engine; `context` is the subject. */
sm_status sm_subject_open_other(void *context, const char *name, const sm_model **model, sm_error *error);

void sm_subject_free(sm_subject *subject);

#endif
