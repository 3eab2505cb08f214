executable('uncommon_verbs', 'uncommon_verbs.c',
           include_directories: includes,
           dependencies: [cmocka, dependency('libibverbs'), system])

executable('dc_check', 'dc_check.c',
           dependencies: [cmocka, dependency('libibverbs'), dependency('libmlx5')])

# The tests compile mpi_check.c with mpicc, as a user would. It is here for its warnings and for lint.
mpi = dependency('ompi-c', required: false, include_type: 'system')
if mpi.found()
    executable('mpi_check', 'mpi_check.c', dependencies: mpi)
endif

executable('strict_adapter', 'strict_adapter.c', '../../examples/bugs/pair.c',
           dependencies: dependency('libibverbs'))

executable('refusals', 'refusals.c', '../../examples/bugs/pair.c',
           dependencies: [dependency('libibverbs'), dependency('librdmacm'), dependency('libmlx4'),
                          dependency('libmlx5'), system])

# The tests compile it with a sanitizer. It is here for its warnings and for lint.
executable('loopback', 'loopback.c', '../../examples/bugs/pair.c',
           dependencies: dependency('libibverbs'))

executable('failover', 'failover.c',
           dependencies: [dependency('libibverbs'), dependency('librdmacm')])

foreach cache : ['ucx', 'libfabric']
    found = dependency(cache, required: false, include_type: 'system')
    if found.found()
        executable('cache-' + cache, 'caches/main.c', 'caches/' + cache + '.c',
                   include_directories: includes, dependencies: found)
    endif
endforeach
