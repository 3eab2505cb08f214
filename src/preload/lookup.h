/* The loader's functions, through which a program could otherwise reach the stock libibverbs. */
#pragma once

/* dlsym as it would be without this library. `handle` is a real one. */
void *lookup_real(void *handle, const char *name);

/* The definition of `name` that a call from `caller` would have reached without this library, or
 * NULL. `cache` keeps it if it is the same for every caller. */
void *lookup_hidden(void *_Atomic *cache, const char *name, const void *caller);
