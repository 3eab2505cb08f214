softhca(1)

# NAME

softhca - run RDMA programs with no RDMA hardware or kernel support

# SYNOPSIS

*softhca run* [_option_...] [--] _program_ [_argument_...]

*softhca cluster* [*--hosts* _n_] [*--mtu* _bytes_] [*--host* _host_] [_option_...] [--] [_command_...]

*softhca on* _host_ [_command_...]

*softhca env* [*--format* _format_] [_option_...]

*softhca demo* [_option_...]

*softhca doctor* [_option_...]

*softhca top* [*--fabric* _name_] [*--host* _host_] [*--pid* _pid_] [*--interval* _ms_] [*--once*] [*--json*]

*softhca why* [*--fabric* _name_] [*--host* _host_] [*--pid* _pid_] [*--json*]

*softhca sweep* [*--runs* _n_] [_option_...] [--] _program_ [_argument_...]

*softhca fault* [*--fabric* _name_] [*--host* _host_] [*--pid* _pid_] _rule_

*softhca* *--help* | *--version*

# DESCRIPTION

softhca is an RDMA adapter in user space. Unmodified programs that use
libibverbs and librdmacm see one device, _softhca0_, with one active port. It
needs no privileges, no kernel module and no daemon. The host's own RDMA devices
are hidden from those programs.

# COMMANDS

*run*
	Becomes _program_, with the library preloaded. Its children see the device
	too. Warns if _program_ is static, setuid or otherwise out of reach.

*cluster*
	Makes _n_ hosts, 2 by default, on a private network whose MTU is _bytes_,
	9000 by default. They are named _host1_, _host2_ and so on, and each has its
	own addresses and devices. Runs _command_, or a shell, on the first, and ends
	every process of every host with it. *--host* keeps *--capture* and *--fault*
	to one host. It needs user namespaces, and no root.

*on*
	Inside a cluster, runs _command_, or a shell, on _host_. There *ssh* does the
	same, so MPI launchers need no flag.

*env*
	Prints the variables that *run* would set. _format_ is *sh* (the default,
	for *eval*), *docker*, *mpirun* or *plain*.

*demo*
	Two processes show a SEND, a WRITE, a READ, an atomic and an explained
	failure.

*doctor*
	Tries what the device needs of this host, and says what follows from each
	thing that is missing.

*top*
	Shows the processes of a fabric, or only _pid_: their QPs with state, peer,
	queue depths, rates, retries and last error. It samples every _ms_
	milliseconds, 1000 by default. *--once* prints one sample, and *--json*
	prints each as a line of JSON. On a terminal, the arrow and page keys scroll
	and *q* quits.

*why*
	Says what each process of a fabric waits for, and why that is not coming,
	with the likeliest cause first. *--json* prints it as a line of JSON.

*sweep*
	Learns from one clean run where _program_ could meet a failure, and runs it
	once with each, or with _n_ of them. Reports each crash, hang or finding with
	its call site and the *--fault* rule that repeats it. *--timeout* says when a
	run has hung.

*fault*
	Gives _rule_ to the running processes of a fabric, or only to _pid_. See
	*FAULTS*.

Inside a cluster, *top*, *why* and *fault* reach every host, or only _host_.

# OPTIONS

Each option is also a variable, which children inherit: *--udp-port* is
*SOFTHCA_UDP_PORT*. A switch is 1 or 0. An option replaces an inherited value.
Only *--timeout* is not inherited.

*--link* roce|ib|iwarp
	The kind of device. The default is *roce*.

*--abi* mlx4[:_version_]|mlx5|pvrdma|qedr
	Appear as that adapter, driven by its stock provider. The version of mlx4's
	ABI is 2, 3 or 4. All have RoCE; mlx4 and mlx5 also take *--link ib*, and
	qedr *--link iwarp*.

*--fabric* _name_
	Processes of one user and host meet only within a fabric. The default is
	*default*.

*--netdev* _name_
	The network interface that the device sits on. Its port goes down and comes
	up with it. By default the device has the addresses of every interface that
	is up.

*--udp-port* _n_
	The UDP port for RoCE v2. The default is 4791.

*--wire*
	Send even same-host traffic as packets.

*--local*
	Never open a network port.

*--allow-ptrace*
	Lift Yama's restriction, so that large messages take one copy.

*--devices* _n_, *--ports* _n_
	Show up to 8 devices, with up to 4 ports each. The host's interfaces are
	dealt out among the ports, and each goes down with its own.

*--rate* _rate_
	The speed of each port's link, such as 25gbit. The port reports a width and
	speed to match. The default, 0, is no limit.

*--delay* _time_, *--jitter* _time_
	The link's delay each way, such as 20us, and how much that varies. Packets
	stay in order.

*--limit* _name_=_value_
	Lower one of the device's limits. May be repeated. *softhca run --help*
	lists the names. A value may end in K, M or G.

*--without* _feature_,...
	Lack *atomics*, *srq*, *uc*, *ud*, *xrc*, *odp*, *windows*, *inline* or
	*extended*, in the capabilities and in the calls. May be repeated.

*--fragment* _bytes_
	Cut same-host messages into pieces this small: a power of two from 256.

*--strict*[=_seed_]
	Be the least forgiving adapter that the specification allows, and report
	misuse with its call site. The _seed_, 1 by default, decides the device's
	delays. *run* stays as the parent, and lists the findings of every
	descendant.

*--findings* _file_
	Append the findings and notes of *--strict* to _file_, as JSON lines.

*--require-traffic*[=_bytes_]
	Fail if no descendant sent or received a message, or if less payload than
	_bytes_ crossed the device. Bare, it prints the total. *run* stays as the
	parent, as it does for the next three.

*--timeout* _time_
	When _time_ is up, print what *why* would, and end the program and all its
	descendants. A bare number is of seconds.

*--summary*
	Print each process's messages, bytes, sizes, errors and peak resources at
	exit.

*--trace* _file_
	Write a timeline of all processes, for Perfetto or chrome://tracing. It has
	the end of the run, in less than 200 MB.

*--mpi* ucx|ofi|none
	Set the variables that make Open MPI and MPICH use the device, through UCX or
	libfabric, except those that are set already. In a cluster the default is
	*ucx*, or *ofi* on iWARP. *softhca env --mpi ucx* prints them.

*--fault* _rule_
	Inject a fault. May be repeated.

*--capture* _file_
	Write the traffic to a pcapng file, which must be a regular one.

*--patient*
	Never time out a peer, such as one that is stopped in a debugger.

*--quiet*
	Do not explain failed calls and completions on standard error.

# FAULTS

A rule is _kind_[,_key_=_value_...], and semicolons separate rules. Each process
applies its rules by itself. *softhca fault --help* lists the keys of each kind.

*drop*, *delay*, *duplicate*, *corrupt*
	Strike packets that the process sends. *delay* needs *by*=_time_. *corrupt*
	spoils the CRC, or with *crc=good* flips a bit of the payload.

*partition*
	Cuts all traffic, both ways.

*fail*, *fail-receive*
	Complete a send request, or a receive, with *status*=_name_.

*fail-post*, *fail-modify*, *fail-cm*
	Refuse a post, an *ibv_modify_qp* or a call of librdmacm with *errno*=_name_.

*addr-error*, *route-error*
	End the resolving of an address or a route with that event.

*fail-create*
	Fails a registration or creation with ENOMEM.

*reject*, *timeout*
	End an *rdma_connect* with REJECTED or UNREACHABLE.

*port-down*, *port-up*, *qp-fatal*, *srq-fatal*, *device-fatal*, *device-removal*
	Change the state, and raise the event.

*lid-change*, *sm-change*, *client-reregister*
	Raise the event.

*survey*
	Lists in *--findings* the call sites at which the others could strike.

*cut*, *isolate*, *crash*
	In a cluster: cut the link between *host* and *peer*; cut *host* off from all
	others; or do that and then kill its processes.

*clear*
	Removes all rules, and brings up the ports that they took down.

*op*, *object*, *call*, *site*, *qp*, *wr_id*, *peer*, *service*, *host*, *device* and *port*
say what a rule matches. *nth*, *every*, *count*, *rate* and *seed* choose among the
matches. *after* and *for* take a time such as 10ms.

# EXIT STATUS

*run*, *cluster* and *on* exit as the program does, or with 126 if it cannot be
run and 127 if it is not found. *on* exits with 255 if it cannot reach the host.
*demo* and *doctor* exit with 1 if the device does not work, and
*fault* if no process took the rule or one refused it. A wrong option gives 2,
and so does a *--capture* or *--findings* file that cannot be written.

With *--strict*, *run* and *cluster* exit with 86 if there was a finding. With
*--require-traffic*, they exit with 87 if the program succeeded without that
traffic. With *--timeout*, they exit with 88 if the time was up.

*sweep* exits with 1 if a run crashed, hung or had a finding, or if the clean run
failed, and with 87 if the program could meet no failure.

# EXAMPLES

Measure the bandwidth of RDMA WRITE between two processes:

```
softhca run ib_write_bw &
softhca run ib_write_bw localhost
```

Run an MPI job on four hosts:

```
softhca cluster --hosts 4 mpirun -np 4 --host host1,host2,host3,host4 ./app
```

Give the device to everything that a shell starts:

```
eval "$(softhca env --fabric "job-$$")"
```

Lose one packet in a hundred; then take the port down for two seconds:

```
softhca run --fault drop,rate=1%,seed=7 ./server &
softhca fault port-down,for=2s
```

# SEE ALSO

*softhca*(7), *ibv_devinfo*(1), *rdma_cm*(7)
