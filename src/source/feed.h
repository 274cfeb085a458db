/* Between a reader and whatever fetches its bytes. */
#ifndef SM_SOURCE_FEED_H
#define SM_SOURCE_FEED_H

#include "source/source.h"

/* What it wants next, within the file. */
uint64_t sm_reader_wants(sm_reader *reader);
/* Gives it those of the bytes at `position` that it has neither had nor passed over. */
sm_status sm_reader_feed(sm_reader *reader, uint64_t position, const char *bytes, size_t size, sm_error *error);
sm_status sm_reader_finish(sm_reader *reader, sm_error *error);

#endif
