/* The file that records are appended to, one line each. */
#ifndef SM_MEASURE_OUTPUT_H
#define SM_MEASURE_OUTPUT_H

#include "base/json.h"

/* Creates the file if need be. It is opened before the first run, so that a wrong path costs no start-up. */
sm_status sm_output_open(const char *path, int *descriptor, sm_error *error);

/* Adds the whole line or nothing, also while another process appends to the same file. */
sm_status sm_output_append(int descriptor, const char *path, const sm_doc *run, sm_error *error);

#endif
