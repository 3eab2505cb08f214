/* IbAccess: Omni-Path programs include this for the basic types. LIDs have 16 bits here. */
#ifndef SOFTHCA_IBA_STL_TYPES_H
#define SOFTHCA_IBA_STL_TYPES_H

#include "ib_types.h"
#include "public/ibyteswap.h"

#endif
