#include "diagnostics/site.h"

#include <execinfo.h>
#include <limits.h>
#include <link.h>
#include <string.h>
#include <unistd.h>

#include "base/random.h"

/* Enough for the library's own frames and those that are kept. */
#define UNWOUND (SITE_DEPTH + 18)

/* The loaded segment that holds `address`. */
struct segment_search {
    uintptr_t address;
    uintptr_t start, size, bias;
    const char *module;
};

static struct segment_search own_code;
/* Read early, since /proc may be out of reach after a chroot. */
static char program_path[PATH_MAX];

static int search_module(struct dl_phdr_info *module, size_t size, void *argument)
{
    (void)size;
    struct segment_search *search = argument;
    for (int i = 0; i < module->dlpi_phnum; i++) {
        const ElfW(Phdr) *header = &module->dlpi_phdr[i];
        uintptr_t start = module->dlpi_addr + header->p_vaddr;
        if (header->p_type == PT_LOAD && search->address - start < header->p_memsz) {
            *search = (struct segment_search){search->address, start, header->p_memsz,
                                              module->dlpi_addr, module->dlpi_name};
            return true;
        }
    }
    return false;
}

void site_prepare(void)
{
    own_code.address = (uintptr_t)site_prepare;
    dl_iterate_phdr(search_module, &own_code);
    if (readlink("/proc/thread-self/exe", program_path, sizeof(program_path) - 1) < 0)
        program_path[0] = '\0';
    site_here();
}

bool site_is_prepared(void)
{
    return own_code.size > 0;
}

static bool is_own(const void *frame)
{
    return (uintptr_t)frame - own_code.start < own_code.size;
}

struct site site_here(void)
{
    void *frames[UNWOUND];
    int count = backtrace(frames, UNWOUND), next = 0;
    /* A sanitizer's wrapper of backtrace() comes before our own frames. */
    while (next < count && !is_own(frames[next]))
        next++;
    struct site site = {0};
    for (int i = 0; i < SITE_DEPTH && next < count; next++)
        if (!is_own(frames[next]))
            site.frames[i++] = (uintptr_t)frames[next];
    return site;
}

/* Unlike dladdr(), this does not wait for a constructor that may want the adapter's lock. */
bool site_locate(const struct site *site, int depth, struct site_place *place)
{
    /* The byte before a return address is in the call itself. */
    struct segment_search search = {.address = site->frames[depth] - 1};
    if (!site->frames[depth] || !dl_iterate_phdr(search_module, &search))
        return false;
    *place = (struct site_place){search.module[0] ? search.module : program_path,
                                 search.address - search.bias};
    return place->module[0];
}

uint32_t site_digest(const struct site *site)
{
    uint64_t digest = 0;
    struct site_place place;
    for (int i = 0; i < SITE_DEPTH && site_locate(site, i, &place); i++) {
        for (const char *letter = basename(place.module); *letter; letter++)
            digest = random_next(&digest) ^ (uint8_t)*letter;
        digest = random_next(&digest) ^ place.offset;
    }
    return (uint32_t)random_next(&digest);
}
