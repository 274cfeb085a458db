/* Tables and records: any bytes give runs that can be reported, or one line that says why not. */
#include <stdlib.h>
#include <string.h>

#include "run/read/read.h"
#include "servemem/run.h"

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
    sm_json runs = sm_json_begin_array();
    sm_error error = {0};
    sm_doc *report = NULL;
    char *json = NULL;
    if (sm_runs_parse(bytes, size, "runs", &runs, &error) != SM_OK) {
        if (error.status != SM_ERROR_INPUT || !*error.message || strchr(error.message, '\n'))
            abort();
    } else if (!sm_json_length(runs.root) || sm_runs_report(sm_doc_of(runs.root), &report, NULL) != SM_OK ||
               sm_doc_json(report, SM_DOC_COMPACT, &json, NULL) != SM_OK) {
        abort();
    }
    sm_free(json);
    sm_doc_free(report);
    sm_json_discard(&runs);
    return 0;
}
