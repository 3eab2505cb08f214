/* Writing to files without a mark on the program: no signal, no cancellation, and no endless wait
 * for a reader. Failures are a negative errno. */
#pragma once

#include <sys/uio.h>

#include "base/util.h"

/* writev, for a regular file. The caller keeps cancellation off. */
ssize_t output_write_once(int fd, const struct iovec *parts, size_t count);

/* Writes all of it, in one call if the file allows, so that the lines of processes do not mix.
 * Gives -EAGAIN if a pipe, socket or terminal has not taken it within a second. */
int output_write(int fd, const void *data, size_t length);

/* Writes a line to standard error, unless the program has closed that. */
void output_to_stderr(const char *line);

/* After the program has closed descriptor 2, its next file or socket may get that number by chance,
 * and is no place for messages. One that it puts there on purpose is. Safe in a signal handler. */
void output_note_stderr(bool is_open);

/* -EFBIG with a cause if a file of this size would pass RLIMIT_FSIZE, and so raise SIGXFSZ. The
 * limit holds for memory files too. */
int output_check_size(size_t size);
