#include "cli/mpi.h"

#include <stdlib.h>

#define UCX (1U << MPI_UCX)
#define OFI (1U << MPI_OFI)

/* MPICH is built for one of the two libraries, so each choice restricts both. */
static const struct variable {
    unsigned kinds;
    const char *name, *value;
} variables[] = {
    {UCX | OFI, "UCX_TLS", "rc_verbs,ud_verbs,self"},
    {UCX | OFI, "FI_PROVIDER", "verbs"},
    {UCX, "OMPI_MCA_pml", "ucx"},
    {UCX, "OMPI_MCA_osc", "ucx"},
    {UCX, "OMPI_MCA_pml_ucx_devices", "any"},
    {UCX, "OMPI_MCA_pml_ucx_tls", "any"},
    {OFI, "OMPI_MCA_pml", "cm"},
    {OFI, "OMPI_MCA_mtl", "ofi"},
    {OFI, "OMPI_MCA_osc", "pt2pt"},
    {OFI, "OMPI_MCA_btl", "self"},
    {OFI, "OMPI_MCA_mtl_ofi_provider_include", "verbs;ofi_rxm"},
};

static const struct variable *nth_variable(enum mpi_kind kind, size_t n)
{
    for (size_t i = 0; i < ARRAY_SIZE(variables); i++)
        if (variables[i].kinds >> kind & 1 && n-- == 0)
            return &variables[i];
    return NULL;
}

const char *mpi_variable(enum mpi_kind kind, size_t n)
{
    const struct variable *variable = nth_variable(kind, n);
    return variable ? variable->name : NULL;
}

void mpi_apply(enum mpi_kind kind)
{
    const struct variable *variable;
    for (size_t n = 0; (variable = nth_variable(kind, n)); n++)
        setenv(variable->name, variable->value, false);
}
