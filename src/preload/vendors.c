/* The first calls that a program makes of a vendor's own interface. On another vendor's device the
 * stock ones fail in silence, or take its context for theirs. Those by which libraries only ask
 * whose a device is, such as mlx5dv_is_supported and efadv_query_device, are left alone. */
#include <errno.h>

#include "device/device.h"
#include "diagnostics/explain.h"
#include "preload/lookup.h"

static int refuse_vendor(const char *function, const char *remedy)
{
    explain_call(function, refuse(EOPNOTSUPP, "it is for one vendor's adapters; %s", remedy));
    return errno = EOPNOTSUPP;
}

/* NOLINTBEGIN(bugprone-macro-parentheses): types take no parentheses. */

/* These never look at their arguments. */
#define FOREIGN(type, name, failure)                                                               \
    EXPORT type name(void);                                                                        \
    type name(void)                                                                                \
    {                                                                                              \
        return refuse_vendor(#name, "use the portable verb"), failure;                             \
    }

/* None has more than three arguments, and each of them fits a register. */
#define OF_MLX4(type, name, failure)                                                               \
    EXPORT type name(void *first, void *second, void *third);                                      \
    type name(void *first, void *second, void *third)                                              \
    {                                                                                              \
        static void *_Atomic cache;                                                                \
        struct hca *hca;                                                                           \
        __typeof__(name) *stock = device_get(&hca) == 0 && hca->settings.abi == ABI_MLX4           \
                                      ? lookup_hidden(&cache, #name, __builtin_return_address(0))  \
                                      : NULL;                                                      \
        return stock ? stock(first, second, third)                                                 \
                     : (refuse_vendor(#name, "--abi mlx4 makes the device one"), failure);         \
    }

/* NOLINTEND(bugprone-macro-parentheses) */

FOREIGN(void *, mlx5dv_open_device, NULL)
FOREIGN(int, mlx5dv_query_device, EOPNOTSUPP)
FOREIGN(void *, mlx5dv_create_cq, NULL)
FOREIGN(void *, mlx5dv_create_qp, NULL)
FOREIGN(int, mlx5dv_init_obj, EOPNOTSUPP)
FOREIGN(void *, efadv_create_cq, NULL)
FOREIGN(void *, efadv_create_driver_qp, NULL)
FOREIGN(void *, efadv_create_qp_ex, NULL)
OF_MLX4(int, mlx4dv_query_device, EOPNOTSUPP)
OF_MLX4(void *, mlx4dv_create_qp, NULL)
OF_MLX4(int, mlx4dv_init_obj, EOPNOTSUPP)
