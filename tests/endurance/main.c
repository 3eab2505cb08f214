/* endurance chaos KILLS SEED, or endurance soak SECONDS SEED. */
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "endurance.h"

void fail(const char *format, ...)
{
    char text[512];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(text, sizeof(text), format, arguments);
    va_end(arguments);
    printf("FAILED in pid %d: %s\n", getpid(), text);
    _exit(1);
}

uint64_t now_ns(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * SECOND + (uint64_t)now.tv_nsec;
}

static _Thread_local unsigned random_state;

void random_seed(uint32_t seed)
{
    random_state = seed;
}

uint32_t random_below(uint32_t bound)
{
    return (uint32_t)rand_r(&random_state) % bound;
}

int main(int argc, char **argv)
{
    setlinebuf(stdout);
    check(argc == 4);
    uint32_t number = (uint32_t)strtoul(argv[2], NULL, 0);

    random_seed((uint32_t)strtoul(argv[3], NULL, 0));
    if (strcmp(argv[1], "worker") == 0)
        return worker_main(number);
    if (strcmp(argv[1], "chaos") == 0)
        chaos(number);
    else if (strcmp(argv[1], "soak") == 0)
        soak(number);
    else
        fail("there is no test %s", argv[1]);
    return 0;
}
