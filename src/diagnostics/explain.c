#include "diagnostics/explain.h"

#include <errno.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>

#include "base/text.h"
#include "os/output.h"

#define KINDS 256
/* Of each kind of line this many are printed, and after that each tenfold. */
#define PRINTED_IN_FULL 3

static atomic_bool quiet;

static struct {
    atomic_uintptr_t kind;
    atomic_uint count;
} tallies[KINDS];

void explain_set_quiet(bool value)
{
    quiet = value;
}

/* Counts a line of this kind, and returns how many there have been. */
static unsigned tally(uintptr_t kind)
{
    for (unsigned i = 0; i < KINDS; i++) {
        unsigned slot = (unsigned)((kind + i) % KINDS);
        uintptr_t found = 0;
        if (atomic_compare_exchange_strong(&tallies[slot].kind, &found, kind) || found == kind)
            return ++tallies[slot].count;
    }
    return 1;
}

static bool is_power_of_ten(unsigned value)
{
    while (value % 10 == 0 && value > 0)
        value /= 10;
    return value == 1;
}

static void print(const char *kind, const char *what)
{
    unsigned count = tally((uintptr_t)kind * 31 + (uintptr_t)cause_kind());
    if (count > PRINTED_IN_FULL && !is_power_of_ten(count))
        return;
    char repeats[48] = "", line[2 * CAUSE_SIZE] = "softhca: ";
    if (count == PRINTED_IN_FULL)
        snprintf(repeats, sizeof(repeats), " (more like this are only counted)");
    else if (count > PRINTED_IN_FULL)
        snprintf(repeats, sizeof(repeats), " (%u like this so far)", count);
    const char *const parts[] = {what, ": ", cause_text(), repeats};
    for (size_t i = 0; i < ARRAY_SIZE(parts); i++)
        text_append_escaped(line, sizeof(line) - 1, parts[i]);
    memcpy(line + strlen(line), "\n", 2);
    output_to_stderr(line);
}

void explain(const char *what, ...)
{
    if (quiet)
        return;
    int saved_errno = errno;
    char text[160];
    va_list arguments;
    va_start(arguments, what);
    vsnprintf(text, sizeof(text), what, arguments);
    va_end(arguments);
    print(what, text);
    errno = saved_errno;
}

void explain_call(const char *function, int error)
{
    if (quiet)
        return;
    int saved_errno = errno;
    char text[160];
    const char *name = strerrorname_np(-error);
    snprintf(text, sizeof(text), "%s failed with %s", function, name ? name : "an unknown error");
    print(function, text);
    errno = saved_errno;
}
