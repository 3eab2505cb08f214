/* The files of --capture and --findings, checked before a program has run for nothing. */
#pragma once

#include "os/settings.h"

/* Fails with a cause if either cannot be written. Leaves no new file: the processes that write one
 * make it, and may be of another user by then. */
int output_files_check(const struct settings *settings);

/* If the findings go to a FIFO that has a reader, keeps it open until this process ends. The reader
 * would otherwise take the end of the first record for the end of all. */
void output_files_hold(const struct settings *settings);
