executable('network',
           run_command(sources, '*.c', '.', check: true).stdout().split(),
           '../rdma_cm/main.c', '../rdma_cm/support.c',
           include_directories: '../rdma_cm',
           dependencies: [cmocka, dependency('librdmacm'), dependency('libibverbs'), system])
