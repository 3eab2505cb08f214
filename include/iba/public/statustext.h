/* IbAccess: the name of a status, for messages. */
#ifndef SOFTHCA_IBA_PUBLIC_STATUSTEXT_H
#define SOFTHCA_IBA_PUBLIC_STATUSTEXT_H

#include "../ib_status.h"

#ifdef __cplusplus
extern "C" {
#endif

const char *iba_fstatus_msg(FSTATUS Status);

#ifdef __cplusplus
}
#endif

#define FSTATUS_MSG(status) iba_fstatus_msg(status)

#endif
