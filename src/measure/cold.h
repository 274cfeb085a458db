/* --cold: an empty compile cache in a new folder. The user's own caches are not touched. */
#ifndef SM_MEASURE_COLD_H
#define SM_MEASURE_COLD_H

#include "base/words.h"

/* Makes the folder, puts its path in `folder`, and points every compiler's cache variable at it. */
sm_status sm_cold_create(sm_buf *folder, sm_words *environment, sm_error *error);

/* The first of those variables that no longer points into the folder, or NULL. */
const char *sm_cold_find_overridden(const sm_buf *folder, const sm_words *environment);

/* Removes the folder, if one was made. */
void sm_cold_remove(sm_buf *folder);

#endif
