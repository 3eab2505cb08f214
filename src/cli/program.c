#include "cli/program.h"

#include <elf.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "base/cause.h"
#include "cli/command.h"

#define SCRIPT_LINE_SIZE 256 /* How much of a "#!" line the kernel reads. */
#define SCRIPT_DEPTH     5   /* How many interpreters it follows. */

static int check_runnable(const char *path)
{
    struct stat status;
    if (stat(path, &status))
        return refuse(errno == EACCES ? EACCES : ENOENT, "cannot run %s: %s", path,
                      strerror(errno));
    if (S_ISDIR(status.st_mode))
        return refuse(EISDIR, "cannot run %s: it is a directory", path);
    if (eaccess(path, X_OK))
        return refuse(EACCES, "cannot run %s: it is not executable", path);
    return 0;
}

int program_find(const char *name, char path[PATH_MAX])
{
    if (strchr(name, '/')) {
        snprintf(path, PATH_MAX, "%s", name);
        return check_runnable(name);
    }
    const char *folders = getenv("PATH");
    folders = folders ? folders : DEFAULT_PATH;
    char refused[PATH_MAX] = "";
    do {
        int length = (int)strcspn(folders, ":");
        snprintf(path, PATH_MAX, "%.*s/%s", length ? length : 1, length ? folders : ".", name);
        int result = check_runnable(path);
        if (result == 0)
            return 0;
        if (result == -EACCES && access(path, F_OK) == 0)
            memcpy(refused, path, PATH_MAX);
        folders += length;
    } while (*folders++);
    if (refused[0])
        return check_runnable(refused);
    if (name[0] && check_runnable(name) == 0)
        return refuse(ENOENT, "%s: not found in PATH; did you mean ./%s?", name, name);
    return refuse(ENOENT, "%s: not found in PATH", name);
}

/* A program that gains privileges runs in the loader's secure mode, which ignores LD_PRELOAD. */
static int check_privileges(const char *path)
{
    struct stat status;
    struct statvfs mount;
    if (stat(path, &status) || (statvfs(path, &mount) == 0 && (mount.f_flag & ST_NOSUID)) ||
        prctl(PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0) == 1)
        return 0;
    if ((status.st_mode & S_ISUID) && status.st_uid != getuid())
        return refuse(EPERM, "%s is setuid", path);
    if ((status.st_mode & S_ISGID) && (status.st_mode & S_IXGRP) && status.st_gid != getgid())
        return refuse(EPERM, "%s is setgid", path);
    if (getuid() != 0 && getxattr(path, "security.capability", NULL, 0) > 0)
        return refuse(EPERM, "%s has file capabilities", path);
    return 0;
}

/* The loader itself has no interpreter either, but unlike a static program it has a soname. */
static bool has_soname(int fd, const Elf64_Phdr *segment)
{
    Elf64_Dyn entry;
    for (uint64_t at = 0; at < segment->p_filesz; at += sizeof(entry)) {
        if (pread(fd, &entry, sizeof(entry), (off_t)(segment->p_offset + at)) != sizeof(entry))
            break;
        if (entry.d_tag == DT_SONAME)
            return true;
    }
    return false;
}

static int check_elf(int fd, const char *path)
{
    Elf64_Ehdr header;
    if (pread(fd, &header, sizeof(header), 0) != sizeof(header) ||
        memcmp(header.e_ident, ELFMAG, SELFMAG) != 0)
        return 0;
    if (header.e_ident[EI_CLASS] != ELFCLASS64)
        return refuse(ENOEXEC, "%s is a 32-bit program", path);
    for (uint32_t i = 0; i < header.e_phnum; i++) {
        Elf64_Phdr segment;
        off_t offset = (off_t)(header.e_phoff + i * sizeof(segment));
        if (pread(fd, &segment, sizeof(segment), offset) != sizeof(segment) ||
            segment.p_type == PT_INTERP ||
            (segment.p_type == PT_DYNAMIC && has_soname(fd, &segment)))
            return 0;
    }
    return refuse(ENOEXEC, "%s is statically linked", path);
}

/* Returns the interpreter's name, within `line`, or NULL if the file is no script. */
static const char *read_interpreter(int fd, char line[SCRIPT_LINE_SIZE])
{
    ssize_t length = pread(fd, line, SCRIPT_LINE_SIZE - 1, 0);
    if (length < 2 || line[0] != '#' || line[1] != '!')
        return NULL;
    line[length] = '\0';
    char *name = line + 2 + strspn(line + 2, " \t");
    name[strcspn(name, " \t\n")] = '\0';
    return name;
}

int program_check_reach(const char *path)
{
    char lines[SCRIPT_DEPTH][SCRIPT_LINE_SIZE];
    int result = 0;
    for (int depth = 0; path && depth < SCRIPT_DEPTH; depth++) {
        int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
        if (fd < 0)
            return check_privileges(path);
        const char *interpreter = read_interpreter(fd, lines[depth]);
        if (!interpreter)
            result = check_privileges(path) ? -EPERM : check_elf(fd, path);
        close(fd);
        path = interpreter;
    }
    return result;
}

int program_become(const char *path, char **argv)
{
    execvp(path, argv);
    bool lacks_interpreter = errno == ENOENT;
    complain("cannot run %s: %s", path,
             lacks_interpreter ? "its interpreter is missing" : strerror(errno));
    return lacks_interpreter ? EXIT_NOT_FOUND : EXIT_CANNOT_RUN;
}

char *program_shell(void)
{
    char *shell = getenv("SHELL");
    bool refuses = shell && (strstr(shell, "/nologin") || strstr(shell, "/false"));
    return shell && shell[0] && !refuses ? shell : "/bin/sh";
}
