/* All of IbAccess that softhca has. Build with `pkg-config --cflags --libs softhca-iba`. */
#ifndef SOFTHCA_IBA_IBT_H
#define SOFTHCA_IBA_IBT_H

#include "ib_ibt.h"
#include "public/ibyteswap.h"
#include "vpi_export.h"

#endif
