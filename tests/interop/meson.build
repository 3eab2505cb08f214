executable('differential', run_command(sources, '*.c', 'probes', check: true).stdout().split(),
           dependencies: [dependency('libibverbs'), dependency('librdmacm')])
