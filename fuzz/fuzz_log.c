/* Any bytes give a run, and the same one however they are cut into pieces. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/arith.h"
#include "run/log.h"

static char *explain(const uint8_t *bytes, size_t size, size_t piece)
{
    sm_log *log = NULL;
    sm_doc *run = NULL;
    char *json = NULL;
    if (sm_log_new(&log, NULL) != SM_OK)
        abort();
    for (size_t at = 0; at < size; at += piece)
        if (sm_log_feed(log, bytes + at, sm_min(piece, size - at), NAN, NULL) != SM_OK)
            abort();
    if (sm_log_finish(log, &run, NULL) != SM_OK || sm_doc_json(run, SM_DOC_COMPACT, &json, NULL) != SM_OK)
        abort();
    sm_doc_free(run);
    sm_log_free(log);
    return json;
}

static bool has_escape_character(const char *json)
{
    for (json = strchr(json, '\\'); json; json = strchr(json + 2, '\\'))
        if (strncmp(json + 1, "u001b", 5) == 0)
            return true;
    return false;
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
    char *whole = explain(bytes, size, size);
    char *pieces = explain(bytes, size, 1 + size % 61);
    if (strcmp(whole, pieces) != 0 || has_escape_character(whole))
        abort();
    sm_free(whole);
    sm_free(pieces);
    return 0;
}
