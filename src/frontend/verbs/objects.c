#include "frontend/verbs/objects.h"

#include <inttypes.h>
#include <stdlib.h>

#include "diagnostics/explain.h"
#include "diagnostics/report.h"

int verbs_fail(const char *function, int error)
{
    explain_call(function, error);
    errno = -error;
    return -error;
}

void *end_with_object(const char *function, int error, void *wrapper)
{
    if (!error)
        return wrapper;
    free(wrapper);
    verbs_fail(function, error);
    return NULL;
}

void *wrapper_allocate(const char *function, size_t size)
{
    void *wrapper = calloc(1, size);
    if (!wrapper)
        verbs_fail(function, refuse(ENOMEM, "the process is out of memory"));
    return wrapper;
}

/* The new batch takes the old one's place, so that ending it frees the lock. */
void batch_note_unfinished(struct lock *lock, const char *function, const char *ending)
{
    lock_release(lock);
    cause_set("this thread has not ended its last batch with %s, and still holds the lock", ending);
    report_hang(FINDING_UNFINISHED_BATCH, function);
}

int mask_check(const char *name, uint64_t mask, uint64_t known)
{
    if (mask & ~known)
        return refuse(EOPNOTSUPP, "the device does not support the bits %#" PRIx64 " of %s",
                      mask & ~known, name);
    return 0;
}
