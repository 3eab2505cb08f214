/* How the program's own threads serve the engines, by polling or before they sleep. Each call needs
 * the engine's lock, and covers the engines that are joined to it. */
#pragma once

#include "engine/engine.h"

#define CALLS_PER_POLL 256

/* Serves what has arrived, on behalf of a program that is polling. */
void engine_poll(struct engine *engine);

/* For a call that has no need to serve the engine. One of every so many does all the same, or the
 * background thread would take the program for absent, and fight it for the lock. */
static inline void engine_note_call(struct engine *engine)
{
    if (unlikely(++engine->unserved_calls >= CALLS_PER_POLL))
        engine_poll(engine);
}

/* Serves what has lately been arriving, as far as that needs no system call. */
void engine_glance(struct engine *engine);

/* The same for every peer, however long it has been quiet. */
void engine_catch_up(struct engine *engine);

/* Unlocks after a poll that found nothing. The thread then has time for the engines that no other
 * thread polls, and gives way to other threads if that keeps happening. */
void engine_unlock_idle(struct engine *engine);

/* Says that the program may now sleep, so that the background thread takes over at once. */
void engine_expect_sleep(struct engine *engine);

/* The same, after serving for a few microseconds or until `*awaited` is not 0, which is cheaper
 * than being woken. */
void engine_prepare_to_sleep(struct engine *engine, const _Atomic uint32_t *awaited);
