/* softhca why, for the commands that end a program which has run out of time. */
#pragma once

#include <stdio.h>

/* Says what this process's descendants wait for, and the processes that they wait for. */
void why_explain_descendants(const char *fabric, FILE *stream);
