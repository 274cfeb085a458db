/* The table of `report`, for the terminal and the page alike. */
#ifndef CLI_RUNS_REPORT_TABLE_H
#define CLI_RUNS_REPORT_TABLE_H

#include "runs/runs.h"

enum { CLI_REPORT_COLUMNS = 10 };

/* The columns between a group's label and its differences. One that no group fills has a width of 0. */
typedef struct cli_report_table {
    const char *titles[CLI_REPORT_COLUMNS];
    int widths[CLI_REPORT_COLUMNS];
    double fastest_s;
} cli_report_table;

cli_report_table cli_report_measure(const sm_doc *groups);
sm_short_text cli_report_cell(const cli_report_table *table, const sm_doc *group, size_t column);

#endif
