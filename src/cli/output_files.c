#include "cli/output_files.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/cause.h"
#include "diagnostics/capture.h"

#define MAX_LINKS 40

/* The reason comes first, since a long path is cut short. */
static int refuse_path(const char *path, int error)
{
    return refuse(error, "%s: %s", strerror(error), path);
}

/* Tries another file in the folder where opening the absolute `path` would make one. */
static int check_creation(const char *path)
{
    char place[2 * PATH_MAX], target[PATH_MAX];
    snprintf(place, sizeof(place), "%s", path);
    for (int links = 0; links < MAX_LINKS; links++) {
        ssize_t length = readlink(place, target, sizeof(target));
        if (length <= 0)
            break;
        char *start = target[0] == '/' ? place : strrchr(place, '/') + 1;
        snprintf(start, sizeof(place) - (size_t)(start - place), "%.*s", (int)length, target);
    }
    char *name = strrchr(place, '/') + 1;
    snprintf(name, sizeof(place) - (size_t)(name - place), ".softhca-XXXXXX");
    int fd = mkostemp(place, O_CLOEXEC);
    if (fd < 0)
        return refuse_path(path, errno);
    unlink(place);
    close(fd);
    return 0;
}

/* A FIFO is not opened, since closing it again would end its reader. */
static int check_file(const char *path, struct stat *status)
{
    if (stat(path, status) != 0) {
        status->st_mode = 0;
        return errno == ENOENT ? check_creation(path) : refuse_path(path, errno);
    }
    if (S_ISDIR(status->st_mode))
        return refuse_path(path, EISDIR);
    if (S_ISSOCK(status->st_mode))
        return refuse(ENXIO, "a socket cannot be opened as a file: %s", path);
    return eaccess(path, W_OK) == 0 ? 0 : refuse_path(path, errno);
}

static int check_capture(const struct settings *settings)
{
    struct stat status;
    int error = check_file(settings->capture, &status);
    if (error || !status.st_mode)
        return error;
    if (!S_ISREG(status.st_mode))
        return refuse(EINVAL, "it is not a regular file: %s", settings->capture);
    return capture_check(settings->capture,
                         settings->link == LINK_IB ? CAPTURE_INFINIBAND : CAPTURE_ETHERNET);
}

static bool is_same(const char *a, const char *b)
{
    return a && b && strcmp(a, b) == 0;
}

int output_files_check(const struct settings *settings)
{
    if (settings->capture && check_capture(settings))
        return refuse(EINVAL, "--capture: %s", cause_text());
    if (settings->findings && check_file(settings->findings, &(struct stat){0}))
        return refuse(EINVAL, "--findings: %s", cause_text());
    if (is_same(settings->capture, settings->findings))
        return refuse(EINVAL, "--capture and --findings name the same file");
    if (is_same(settings->trace, settings->capture) || is_same(settings->trace, settings->findings))
        return refuse(EINVAL, "--trace needs a file of its own");
    return 0;
}

void output_files_hold(const struct settings *settings)
{
    struct stat status;
    if (settings->findings && stat(settings->findings, &status) == 0 && S_ISFIFO(status.st_mode))
        (void)!open(settings->findings, O_WRONLY | O_NONBLOCK | O_CLOEXEC);
}
