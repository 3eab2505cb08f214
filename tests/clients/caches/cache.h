/* A library with a registration cache. Each has a program of its own, since each patches libc. */
#pragma once

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

#define CHECK(condition) ((condition) ? (void)0 : (perror(#condition), exit(1)))

void cache_open(void);

/* Registers the memory and releases it again, which leaves it in the cache. Returns its key. */
uint64_t cache_key(void *bytes, size_t length);
