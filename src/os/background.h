/* A thread of the library's that keeps out of the program's way. An adapter is no thread: it takes
 * no signal, needs no core of the program's, and does not keep the process alive. */
#pragma once

/* `run` must never return. */
int background_start(void *(*run)(void *argument), void *argument);
