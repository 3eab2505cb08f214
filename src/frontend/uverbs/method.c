#include "frontend/uverbs/method.h"

#include "diagnostics/explain.h"
#include "os/emulated.h"
#include "os/memory.h"

static const struct ib_uverbs_attr *attribute(const struct method *method, uint16_t id)
{
    for (size_t i = 0; i < method->count; i++)
        if (method->attributes[i].attr_id == id)
            return &method->attributes[i];
    return NULL;
}

/* A handle has the length 0, and a shorter number begins the field. */
uint64_t method_number(const struct method *method, uint16_t id)
{
    const struct ib_uverbs_attr *found = attribute(method, id);
    uint32_t word;
    if (!found || found->len != sizeof(word))
        return found ? found->data : UINT64_MAX;
    memcpy(&word, &found->data, sizeof(word));
    return word;
}

size_t method_length(const struct method *method, uint16_t id)
{
    const struct ib_uverbs_attr *found = attribute(method, id);
    return found ? found->len : 0;
}

static int refuse_short(uint16_t id)
{
    return refuse(EINVAL, "attribute %#x of the call is missing or too short", id);
}

int method_read(const struct method *method, uint16_t id, size_t offset, void *destination,
                size_t size)
{
    const struct ib_uverbs_attr *found = attribute(method, id);
    if (!found || found->len <= sizeof(found->data) || !range_contains(0, found->len, offset, size))
        return refuse_short(id);
    return memory_read(0, destination, found->data + offset, size);
}

int method_answer(const struct method *method, uint16_t id, const void *source, size_t size)
{
    const struct ib_uverbs_attr *found = attribute(method, id);
    return found && found->len >= size ? memory_write(0, found->data, source, size)
                                       : refuse_short(id);
}

int method_create_handle(const struct method *method, uint16_t id, struct uverbs_object **object)
{
    const struct ib_uverbs_attr *found = attribute(method, id);
    if (!found)
        return refuse_short(id);
    if (!(*object = handle_create(method->file, sizeof(**object), 0)))
        return -ENOMEM;
    uint64_t handle = (*object)->handle;
    int error = memory_write(0,
                             method->address + sizeof(struct ib_uverbs_ioctl_hdr) +
                                 (size_t)(found - method->attributes) * sizeof(*found) +
                                 offsetof(struct ib_uverbs_attr, data),
                             &handle, sizeof(handle));
    if (error)
        handle_destroy(*object);
    return error;
}

struct uverbs_object *method_find(const struct method *method, uint16_t id, enum object_kind kind)
{
    return handle_find(method->file, kind,
                       (uint32_t)min_u64(method_number(method, id), UINT32_MAX));
}

static int run(const struct method *method)
{
    const struct driver *driver = method->file->driver;
    const struct method_entry *entry = driver->methods;
    while (entry->run && (entry->object != method->object || entry->number != method->number))
        entry++;
    int error = entry->run ? entry->run(method)
                           : refuse(EOPNOTSUPP, "the %s adapter has no method %#x of object %#x%s",
                                    driver->name, method->number, method->object,
                                    method->object & UVERBS_ID_NS_MASK ? driver->method_hint : "");
    if (error && (entry->name || !entry->run))
        explain_call(entry->run ? entry->name : "ioctl on uverbs", error);
    return error;
}

int method_call(struct uverbs_file *file, uint64_t address)
{
    struct ib_uverbs_ioctl_hdr header;
    int error = file->driver->methods ? memory_read(0, &header, address, sizeof(header)) : -ENOTTY;
    if (error)
        return error;
    struct method method = {.file = file,
                            .address = address,
                            .object = header.object_id,
                            .number = header.method_id,
                            .count = (uint16_t)min_u32(header.num_attrs, METHOD_MAX_ATTRIBUTES)};
    if (method.count > 0)
        error = memory_read(0, method.attributes, address + sizeof(header),
                            method.count * sizeof(*method.attributes));
    if (error)
        return error;

    /* Only device memory is shared with a forked child. A key made there would be unknown here. */
    if (method.object != UVERBS_OBJECT_DM && (error = emulated_check_opener(file->opener))) {
        explain_call("ioctl on uverbs", error);
        return error;
    }
    /* With ENOTTY at its first calls, libibverbs keeps to write() wherever it can. */
    bool probes =
        method.object == UVERBS_OBJECT_DEVICE && method.number == UVERBS_METHOD_INVOKE_WRITE;
    hca_lock(file_hca(file));
    error = file->events && !probes ? run(&method) : -ENOTTY;
    hca_unlock(file_hca(file));
    return error;
}
