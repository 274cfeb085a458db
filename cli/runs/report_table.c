#include "runs/report_table.h"

#include <math.h>
#include <string.h>

enum { RUNS, OUTCOME, READY, RANGE, RELATIVE, COMPILE, FIRST_SIZE };

static bool has_started(const sm_doc *group)
{
    return !strcmp(cli_text_at(group, "outcome"), "started") || !strcmp(cli_text_at(group, "outcome"), "completed");
}

sm_short_text cli_report_cell(const cli_report_table *table, const sm_doc *group, size_t column)
{
    static const char *const sizes[] = {"weights_bytes.median", "kv_pool_bytes.median", "ready_bytes.median",
                                        "peak_bytes.median"};
    sm_short_text cell = {""};
    size_t count = sm_doc_count(sm_doc_at(group, "runs"));
    const sm_doc *time = sm_doc_at(group, "ready_s");
    if (column == RUNS)
        cell = sm_count_text(count);
    else if (column == OUTCOME && !has_started(group))
        snprintf(cell.text, sizeof cell.text, "%s", cli_text_at(group, "outcome"));
    else if (column == READY && time)
        snprintf(cell.text, sizeof cell.text, "%.2f s", sm_doc_real(time, "median"));
    else if (column == RANGE && time && count > 1)
        snprintf(cell.text, sizeof cell.text, "%.2f to %.2f", sm_doc_real(time, "min"), sm_doc_real(time, "max"));
    else if (column == RELATIVE && time && has_started(group) && table->fastest_s > 0)
        snprintf(cell.text, sizeof cell.text, "%.2fx", sm_doc_real(time, "median") / table->fastest_s);
    else if (column == COMPILE)
        snprintf(cell.text, sizeof cell.text, "%s", cli_text_at(group, "compile"));
    else if (column >= FIRST_SIZE && sm_doc_at(group, sizes[column - FIRST_SIZE]))
        cell = sm_size_text(sm_doc_u64(group, sizes[column - FIRST_SIZE]));
    sm_text_make_printable(cell.text);
    return cell;
}

cli_report_table cli_report_measure(const sm_doc *groups)
{
    cli_report_table table = {.titles = {"Runs", "Outcome", "Ready in", "Range", "Relative", "Compile", "Weights",
                                         "KV pool", "At ready", "Peak"},
                              .fastest_s = NAN};
    for (size_t i = 0; i < sm_doc_count(groups); i++)
        if (has_started(sm_doc_item(groups, i)) && sm_doc_at(sm_doc_item(groups, i), "ready_s"))
            table.fastest_s = fmin(table.fastest_s, sm_doc_real(sm_doc_item(groups, i), "ready_s.median"));
    for (size_t i = 0; i < sm_doc_count(groups); i++) {
        for (size_t column = 0; column < CLI_REPORT_COLUMNS; column++) {
            size_t width = strlen(cli_report_cell(&table, sm_doc_item(groups, i), column).text);
            if (width)
                table.widths[column] =
                    (int)fmax(table.widths[column], fmax((double)width, (double)strlen(table.titles[column])));
        }
    }
    return table;
}
