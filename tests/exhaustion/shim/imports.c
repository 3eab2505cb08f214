/* Finds the library in memory, and rewrites the slots through which it calls other libraries. */
#include "shim.h"

#include <link.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

struct object {
    const char *name;
    uintptr_t base, end;
    const Elf64_Dyn *dynamic;
};

static struct object library;

static int find(struct dl_phdr_info *loaded, size_t size, void *argument)
{
    (void)size;
    struct object *object = argument;
    if (!strstr(loaded->dlpi_name, object->name))
        return 0;
    object->base = loaded->dlpi_addr;
    for (const Elf64_Phdr *part = loaded->dlpi_phdr; part < loaded->dlpi_phdr + loaded->dlpi_phnum;
         part++) {
        if (part->p_type == PT_DYNAMIC)
            object->dynamic = (const Elf64_Dyn *)(object->base + part->p_vaddr);
        if (part->p_type == PT_LOAD)
            object->end = object->base + part->p_vaddr + part->p_memsz;
    }
    return 1;
}

uintptr_t library_offset(const void *address)
{
    uintptr_t at = (uintptr_t)address;
    return at >= library.base && at < library.end ? at - library.base : 0;
}

/* The loader has already made addresses absolute. */
static uintptr_t dynamic_value(const struct object *object, Elf64_Sxword tag)
{
    const Elf64_Dyn *entry = object->dynamic;
    while (entry->d_tag != tag && entry->d_tag != DT_NULL)
        entry++;
    return entry->d_un.d_val;
}

static bool overwrite(uintptr_t slot, void *function)
{
    uintptr_t page = slot - slot % (uintptr_t)getpagesize();
    if (mprotect((void *)page, 1, PROT_READ | PROT_WRITE) != 0)
        return false;
    *(void **)slot = function;
    return true;
}

static bool rebind_table(const struct object *object, const char *only, Elf64_Sxword table_tag,
                         Elf64_Sxword size_tag)
{
    const Elf64_Rela *table = (const Elf64_Rela *)dynamic_value(object, table_tag);
    const Elf64_Sym *symbols = (const Elf64_Sym *)dynamic_value(object, DT_SYMTAB);
    bool complete = true;
    for (size_t i = 0; i < dynamic_value(object, size_tag) / sizeof(*table); i++) {
        const Elf64_Sym *symbol = &symbols[ELF64_R_SYM(table[i].r_info)];
        const char *name = (const char *)dynamic_value(object, DT_STRTAB) + symbol->st_name;
        if (only && strcmp(name, only) != 0)
            continue;
        /* From 2.38, glibc's headers give strtol and its kin this prefix. */
        if (strncmp(name, "__isoc23_", strlen("__isoc23_")) == 0)
            name += strlen("__isoc23_");
        void *replacement = replacement_for(name);
        if (replacement) {
            complete &= overwrite(object->base + table[i].r_offset, replacement);
        } else if (name[0] && symbol->st_shndx == SHN_UNDEF && !is_left_alone(name)) {
            printf("# the library calls %s: make it fail in shim/calls.c, or list it there\n",
                   name);
            complete = false;
        }
    }
    return complete;
}

/* All of its imports, unless `only` names one. */
static bool rebind(struct object *object, const char *only)
{
    if (!dl_iterate_phdr(find, object))
        return false;
    bool calls = rebind_table(object, only, DT_JMPREL, DT_PLTRELSZ);
    return rebind_table(object, only, DT_RELA, DT_RELASZ) && calls;
}

const char *library_name(void)
{
    return library.name;
}

bool imports_rebind(const char *name)
{
    library.name = name;
    /* It frees what the library's scandir() gives it. */
    struct object umad = {.name = "libibumad.so"};
    return rebind(&library, NULL) && rebind(&umad, "free");
}
