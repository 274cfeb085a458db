/* Fitted constants: data/constants/NAME.tsv has the columns name, first engine version, value and meaning.
 * The row with the newest version that is not above the planned one applies; an older engine takes the oldest row. */
#ifndef SM_ENGINE_CONSTANTS_H
#define SM_ENGINE_CONSTANTS_H

#include <stdint.h>

typedef struct sm_constants {
    uint64_t release;      /* SM_RELEASE of the engine */
    const char *overrides; /* the text of `--constants FILE`, whose rows come before the built-in ones; or NULL */
} sm_constants;

/* `table` is the NAME of the file. A name that no row has gives NaN, and with it no plausible size. */
double sm_constant(const sm_constants *constants, const char *table, const char *name);

#endif
