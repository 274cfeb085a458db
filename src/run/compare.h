/* A run's figures beside its plan's. */
#ifndef SM_RUN_COMPARE_H
#define SM_RUN_COMPARE_H

#include "servemem/doc.h"

/* A size of `memory`, or NAN. */
double sm_compare_bytes(const sm_doc *run_or_plan, const char *key);

/* Ready memory less the weights and the caches, or NAN. */
double sm_compare_other_bytes(const sm_doc *run_or_plan);

/* Both sort at least one value. Of an even count, the median is the upper middle one, which never flatters an error,
 * and the middle lies between the two. */
double sm_compare_median(double *values, size_t count);
double sm_compare_middle(double *values, size_t count);

#endif
