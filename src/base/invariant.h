/* Assertions of the library's own invariants, never of its input. Only the sanitizer builds check
 * them: the product is a guest in someone's process, and does not abort. */
#pragma once

#ifdef SOFTHCA_INVARIANTS
#include <assert.h>
#define invariant(condition) assert(condition)
#else
#define invariant(condition) ((void)sizeof(!(condition)))
#endif
