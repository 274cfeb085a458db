/* An inspection for people to read. */
#ifndef CLI_INSPECT_VIEW_H
#define CLI_INSPECT_VIEW_H

#include "cli.h"

/* Prints the document of sm_inspect to standard output as a table, for a terminal or in Markdown. */
void cli_print_inspection(const sm_doc *inspection, bool markdown);

#endif
