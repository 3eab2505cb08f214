/* IbAccess: the parts of an FSTATUS. */
#ifndef SOFTHCA_IBA_IB_STATUS_H
#define SOFTHCA_IBA_IB_STATUS_H

#include "public/datatypes.h"

/* The upper bits name a module and its own code. This library leaves them zero. */
#define GET_STATUS(status) ((status)&0xff)
#define GET_MODULE(status) (((status) >> 8) & 0xff)
#define GET_MODERR(status) (((status) >> 16) & 0xffff)

#define SET_FSTATUS(status, module, code)                                                          \
    (((status)&0xffU) | ((module)&0xffU) << 8 | ((code)&0xffffU) << 16)

#define IB_MOD_VPI 1
#define IB_MOD_VCA 2
#define IB_MOD_VKA 3
#define IB_MOD_GSA 4
#define IB_MOD_SMA 5
#define IB_MOD_TSL 6
#define IB_MOD_SM  7
#define IB_MOD_CM  8

#endif
