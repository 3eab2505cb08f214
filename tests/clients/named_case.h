/* For a program on the two QPs of examples/bugs, whose test runs one of its cases at a time. */
#pragma once

#include <stdio.h>

#include "../../examples/bugs/pair.h"

struct named_case {
    const char *name;
    void (*run)(void);
};

/* clang-format off */
#define CASE(function) {#function, function}
/* clang-format on */

/* `cases` ends with one that has no name. */
static inline int run_named_case(int argc, char **argv, const struct named_case *cases)
{
    start_connected(argc, argv);
    for (; argc > 1 && cases->name; cases++) {
        if (strcmp(argv[1], cases->name) == 0) {
            cases->run();
            puts("done");
            return EXIT_SUCCESS;
        }
    }
    return EXIT_FAILURE;
}
