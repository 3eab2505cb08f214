/* Keeps a thread of the library's out of the program's way. An adapter is no thread: it needs no
 * core of the program's, and does not keep the process alive. */
#pragma once

#include <pthread.h>

/* Call it from the thread that has just started `thread`, which must never end. */
void background_adopt(pthread_t thread);
