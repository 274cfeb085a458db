/* Numbers in text, whatever the locale. The whole text must be the number. Sizes are in servemem/core.h. */
#ifndef SM_BASE_UNITS_H
#define SM_BASE_UNITS_H

#include "servemem/core.h"

bool sm_parse_u64(const char *text, uint64_t *value);
bool sm_parse_i64(const char *text, int64_t *value);
bool sm_parse_real(const char *text, double *value); /* finite ones only */

/* A count as vLLM reads it: "32k" is 32,000 and "32K" is 32,768; likewise m, g and t. */
bool sm_parse_count(const char *text, uint64_t *value);

/* strtod in the C locale. */
double sm_strtod(const char *text, char **end);

/* The shortest text that reads back as `value`. */
sm_short_text sm_real_text(double value);

/* Versions as numbers that compare: "0.19.1", "v0.19.1rc1.dev3" and "b9222" (which is 9222.0.0). */
#define SM_RELEASE(major, minor, patch) (((uint64_t)(major)*1000 + (minor)) * 1000 + (patch))
bool sm_parse_release(const char *text, uint64_t *release);

#endif
