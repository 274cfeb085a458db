/* From the text of a file to runs. Each reader appends to an array under construction.
 *
 * A row or record that cannot be read becomes a run with a `problem`, so that it is listed rather than lost. */
#ifndef SM_RUN_READ_READ_H
#define SM_RUN_READ_READ_H

#include "base/json.h"

enum { SM_RUNS_MAX_COUNT = 10000, SM_RUNS_MAX_FILE_BYTES = 32 << 20 };

/* Whichever form the bytes have. `name` goes into each run's `source` and before each error. */
sm_status sm_runs_parse(const void *bytes, size_t size, const char *name, sm_json *runs, sm_error *error);

/* These add nothing when the text is not of their form. */
sm_status sm_runs_from_records(const char *text, sm_json *runs, sm_error *error);
sm_status sm_runs_from_table(const char *text, sm_json *runs, sm_error *error);

/* Moves a run that was read at `line` into the array. */
sm_status sm_runs_add(sm_json *runs, sm_json *run, size_t line, sm_error *error);
void sm_run_set_problem(sm_json *run, const char *format, ...) SM_PRINTF(2, 3);
void sm_run_add_note(sm_json *run, const char *list, const char *code, const char *message);

/* What the published tables leave to their run_id and `config` (published.c). */
void sm_run_infer_published(sm_json *run);
/* Whether its id has the form of those tables. */
bool sm_run_is_published(const sm_doc *run);

#endif
