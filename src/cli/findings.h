/* Reads what the processes of a run have reported (diagnostics/report.h). */
#pragma once

#include <jansson.h>
#include <stdio.h>

/* Returns how many findings there are, and lists them on stderr with their places in the source. */
unsigned findings_list(FILE *records);

/* Prints the `stack` of a record on stderr, a line for each function. */
void findings_print_stack(const json_t *stack);
