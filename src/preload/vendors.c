/* The first calls that a program makes of a vendor's own interface. On another vendor's device the
 * stock ones fail in silence, or take its context for theirs. Those by which libraries only ask
 * whose a device is, such as mlx5dv_is_supported and efadv_query_device, are left alone. */
#include "preload/vendors.h"

#include <errno.h>

#include "device/device.h"
#include "diagnostics/explain.h"
#include "frontend/uverbs/uverbs.h"
#include "preload/lookup.h"

static int refuse_vendor(const char *function, const char *remedy)
{
    explain_call(function, refuse(EOPNOTSUPP, "it is for one vendor's adapters; %s", remedy));
    return errno = EOPNOTSUPP;
}

static bool plays(enum adapter_abi abi)
{
    struct hca *hca;
    return device_get(&hca) == 0 && hca->settings.abi == abi;
}

/* NOLINTBEGIN(bugprone-macro-parentheses): types take no parentheses. */

/* These never look at their arguments. */
#define FOREIGN(type, name, failure)                                                               \
    EXPORT type name(void);                                                                        \
    type name(void)                                                                                \
    {                                                                                              \
        return refuse_vendor(#name, "use the portable verb"), failure;                             \
    }

/* None has more than three arguments, and each of them fits a register. `result` is an expression
 * of `made`, which the stock function returned. */
#define OF_ADAPTER(ABI, adapter, type, name, failure, result)                                      \
    EXPORT type adapter##dv_##name(void *first, void *second, void *third);                        \
    type adapter##dv_##name(void *first, void *second, void *third)                                \
    {                                                                                              \
        static void *_Atomic cache;                                                                \
        __typeof__(adapter##dv_##name) *stock =                                                    \
            plays(ABI) ? lookup_hidden(&cache, #adapter "dv_" #name, __builtin_return_address(0))  \
                       : NULL;                                                                     \
        if (!stock)                                                                                \
            return refuse_vendor(#adapter "dv_" #name, "--abi " #adapter " makes the device one"), \
                   failure;                                                                        \
        type made = stock(first, second, third);                                                   \
        return result;                                                                             \
    }

/* NOLINTEND(bugprone-macro-parentheses) */

static _Atomic bool has_opened, was_refused;

void vendors_note_opening(void)
{
    has_opened = true;
}

/* `flags` is the start of a struct mlx5dv_context_attr, whose only flag asks for DEVX. */
EXPORT void *mlx5dv_open_device(void *device, const uint32_t *flags);
void *mlx5dv_open_device(void *device, const uint32_t *flags)
{
    static void *_Atomic cache;
    __typeof__(mlx5dv_open_device) *stock =
        plays(ABI_MLX5) ? lookup_hidden(&cache, __func__, __builtin_return_address(0)) : NULL;
    if (!stock) {
        was_refused = true;
        errno = EOPNOTSUPP;
        return NULL;
    }
    struct ibv_context *context = stock(device, flags);
    if (context)
        uverbs_wrap_context(context);
    else if (errno == EOPNOTSUPP && flags && *flags)
        explain_call(__func__,
                     refuse(EOPNOTSUPP, "the mlx5 adapter has no DEVX; open the device without "
                                        "MLX5DV_CONTEXT_FLAGS_DEVX, as UCX will by itself; atomics "
                                        "of its UCT layer then need UCX_IB_INDIRECT_ATOMIC=n"));
    return context;
}

/* Libraries try that call on every vendor's device. Its failure matters only to a program that
 * never opens the device in the portable way. */
__attribute__((destructor)) static void explain_at_exit(void)
{
    if (was_refused && !has_opened)
        refuse_vendor("mlx5dv_open_device", "--abi mlx5 makes the device one");
}

FOREIGN(void *, efadv_create_cq, NULL)
FOREIGN(void *, efadv_create_driver_qp, NULL)
FOREIGN(void *, efadv_create_qp_ex, NULL)
OF_ADAPTER(ABI_MLX4, mlx4, int, query_device, EOPNOTSUPP, made)
OF_ADAPTER(ABI_MLX4, mlx4, void *, create_qp, NULL, made)
OF_ADAPTER(ABI_MLX4, mlx4, int, init_obj, EOPNOTSUPP, made)
OF_ADAPTER(ABI_MLX5, mlx5, int, query_device, EOPNOTSUPP, made)
OF_ADAPTER(ABI_MLX5, mlx5, void *, create_cq, NULL, uverbs_wrap_cq(made))
OF_ADAPTER(ABI_MLX5, mlx5, void *, create_qp, NULL, uverbs_wrap_qp(made, second))
OF_ADAPTER(ABI_MLX5, mlx5, int, init_obj, EOPNOTSUPP, uverbs_note_rings_known(made))
