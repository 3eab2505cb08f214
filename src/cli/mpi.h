/* --mpi: the variables that make Open MPI, MPICH, UCX and libfabric use the device, where they
 * would otherwise take TCP in silence. */
#pragma once

#include "os/settings.h"

/* The name of the nth variable that `kind` sets, or NULL. */
const char *mpi_variable(enum mpi_kind kind, size_t n);

/* Sets those that the user has not. */
void mpi_apply(enum mpi_kind kind);
