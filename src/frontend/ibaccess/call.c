#include "frontend/ibaccess/call.h"

#include "diagnostics/explain.h"

static struct hca *_Atomic adapter;

struct hca *call_hca(void)
{
    return adapter;
}

static COLD struct hca *find_adapter(void)
{
    struct hca *hca = NULL;
    if (device_get(&hca) < 0)
        return NULL;
    if (hca_is_iwarp(hca)) {
        cause_set("IbAccess cannot connect over iWARP: use the link roce or ib");
        return NULL;
    }
    /* Every call here takes the whole adapter's lock. */
    hca_lock(hca);
    hca_serialize(hca);
    hca_unlock(hca);
    adapter = hca;
    return hca;
}

bool call_begin(void)
{
    struct hca *hca = adapter;
    if (unlikely(!hca))
        hca = find_adapter();
    if (hca)
        hca_lock(hca);
    return hca != NULL;
}

static FSTATUS status_of(int error)
{
    switch (error) {
    case EINVAL:
    case ENODATA:
    case EMSGSIZE:
        return FINVALID_PARAMETER;
    case ENOMEM:
    case EMFILE:
    case ENFILE:
    case EAGAIN:
        return FINSUFFICIENT_RESOURCES;
    case EFAULT:
    case EACCES:
    case EPERM:
        return FPROTECTION;
    case EOPNOTSUPP:
    case EDEADLK:
        return FINVALID_OPERATION;
    case EBUSY:
        return FBUSY;
    case ENODEV:
        return FNOT_FOUND;
    case EOVERFLOW:
        return FOVERRUN;
    case ETIMEDOUT:
        return FTIMEOUT;
    case ERROR_STATE:
        return FINVALID_STATE;
    case ERROR_SETTING:
        return FINVALID_SETTING;
    default:
        return FERROR;
    }
}

static COLD FSTATUS report(const char *function, int error)
{
    FSTATUS status = status_of(error);
    explain("%s failed with %s", function, iba_fstatus_msg(status));
    return status;
}

FSTATUS call_end(const char *function, int result)
{
    if (result == FNOT_DONE)
        device_unlock_idle(adapter);
    else
        hca_unlock(adapter);
    return likely(result >= 0) ? (FSTATUS)result : report(function, -result);
}

FSTATUS call_refuse(const char *function)
{
    return report(function, ERROR_SETTING);
}
