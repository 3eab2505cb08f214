#include "cli/mpi.h"

#include <stdlib.h>

#define UCX (1U << MPI_UCX)
#define OFI (1U << MPI_OFI)

/* MPICH is built for one of the two libraries, so each choice restricts both. Each value must suit
 * old releases and new ones. */
static const struct variable {
    unsigned kinds;
    const char *name, *value;
} variables[] = {
    {UCX | OFI, "UCX_TLS", "rc_verbs,ud_verbs,self"},
    /* The default fence of UCX 1.18 and later works only on mlx5, and 1.13 warns of the name. */
    {UCX | OFI, "UCX_FENCE_MODE", "weak"},
    {UCX | OFI, "UCX_WARN_UNUSED_ENV_VARS", "n"},
    {UCX | OFI, "FI_PROVIDER", "verbs"},
    {UCX | OFI, "MPIR_CVAR_NOLOCAL", "1"},
    {UCX, "OMPI_MCA_pml", "ucx"},
    {UCX, "OMPI_MCA_osc", "ucx"},
    {UCX, "OMPI_MCA_pml_ucx_devices", "any"},
    {UCX, "OMPI_MCA_pml_ucx_tls", "any"},
    {UCX, "MPIR_CVAR_CH4_NETMOD", "ucx"},
    {OFI, "MPIR_CVAR_CH4_NETMOD", "ofi"},
    {OFI, "OMPI_MCA_pml", "cm"},
    {OFI, "OMPI_MCA_mtl", "ofi"},
    /* That leaves pt2pt, or ucx in Open MPI 5, which has no pt2pt and whose rdma can hang. */
    {OFI, "OMPI_MCA_osc", "^rdma,sm"},
    {OFI, "OMPI_MCA_osc_ucx_priority", "1"},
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
