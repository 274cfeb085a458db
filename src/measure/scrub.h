/* Takes secrets and home folders out of a record, so that it can be shared. */
#ifndef SM_MEASURE_SCRUB_H
#define SM_MEASURE_SCRUB_H

#include "base/json.h"

/* Start with {0}. A failed allocation sets `secrets.failed`. */
typedef struct {
    sm_words secrets; /* values that are hidden wherever they turn up, such as in an engine's error */
    const char *home; /* or NULL */
} sm_scrubber;

/* Whether a flag, a variable or a key is named like a secret: --api-key and HF_TOKEN, but not --max-tokens. */
bool sm_scrub_names_secret(const char *name, size_t size);

/* Remembers the secrets among the words of a command or an environment. */
void sm_scrub_learn(sm_scrubber *scrubber, const sm_words *words);
void sm_scrub_learn_value(sm_scrubber *scrubber, const char *value);

void sm_scrub_text(const sm_scrubber *scrubber, const char *text, sm_buf *out);

/* Scrubs every string under `value` in place. An array is read as a command, whose flags name the words after them. */
sm_status sm_scrub_json(const sm_scrubber *scrubber, json_object *value, sm_error *error);

void sm_scrub_free(sm_scrubber *scrubber);

#endif
