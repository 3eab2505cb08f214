softhca(7)

# NAME

softhca - how programs reach the RDMA adapter in user space

# DESCRIPTION

The adapter is one library, _libsofthca.so_, in *LD_PRELOAD*. *softhca*(1) sets
that variable and the *SOFTHCA_\** options. The library starts when a program
first looks for a device.

It replaces the public functions of libibverbs, whether a program links that
library or finds them with *dlsym*(3). It emulates the kernel's device nodes, so
that the stock librdmacm and libibumad run as they are. With *--abi*, so do
libibverbs and that adapter's provider. softhca answers RDMA netlink, so that
*rdma*(8) lists the devices and the resources of the whole fabric.

# FILES

These exist only in the memory of each process, and hide the host's.

_/sys/class/infiniband_, _/sys/class/infiniband_verbs_,
_/sys/class/infiniband_mad_, _/sys/class/misc/rdma_cm_
	Devices, ports, GIDs, P_Keys and counters. All are read-only.

_/sys/devices/pci5348:00_
	A PCI card for each device, as *lstopo*(1) and *lspci*(8) show it.

_/sys/class/net/\*/device/infiniband_
	The device that has a network interface.

_/dev/infiniband_
	The device nodes.

# PROCESSES

The library keeps descriptors of its own, numbered from 512 where the limit
allows. *close*(2), *close_range*(2) and *closefrom*(3) spare them, and
*dup2*(2) onto one fails with EBUSY. They close on *execve*(2).

A child of *fork*(2) cannot use the QPs or connections that it inherits, but may
make new ones. A daemon must therefore detach first.

One thread starts with the first QP or connection. It takes no signal, may run
on any core, and does not keep the process alive. From then on *unshare*(2) of
the user namespace, and *setns*(2) to a user or mount namespace, fail with
EINVAL. Connections survive *setuid*(2) and *chroot*(2).

# LIMITS

The library cannot reach a program that is static, setuid, setgid, 32-bit or
has file capabilities, nor code loaded with *RTLD_DEEPBIND* or *dlmopen*(3), nor
system calls made without libc. Launchers that clear the environment, such as
*sudo*(8) and *ssh*(1), drop it: run *softhca* inside them.

Registered memory keeps its pages, as on hardware, unless a raw system call
unmaps them or their file is truncated.

# SEE ALSO

*softhca*(1), *ld.so*(8), *rdma*(8)
