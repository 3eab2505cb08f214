/* Serves a program that fills the rings and rings the doorbells by itself. A doorbell is only a
 * word of memory here, so the background thread looks at it: often while that finds work, and ever
 * more seldom afterwards. */
#pragma once

#include "frontend/uverbs/file.h"

/* Threads that are inside a wrapped post. What a scan finds meanwhile is likely theirs. */
extern atomic_uint scan_bystanders;

/* Starts scanning, if the adapter calls for it. It ends by itself with the file's last QP and XRC
 * domain. */
void scan_start(struct uverbs_file *file);
void scan_stop(struct uverbs_file *file);
