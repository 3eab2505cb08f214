/* The loader's functions, through which a program could otherwise reach the stock libibverbs. */
#pragma once

/* dlsym as it would be without this library. `handle` is a real one. */
void *lookup_real(void *handle, const char *name);
