# What only the adapters of --abi have. tests/clients/test_adapters.py runs it.
executable('adapters',
           run_command(sources, '*.c', '.', check: true).stdout().split(),
           run_command(sources, '*.c', '../conformance/harness', check: true).stdout().split(),
           include_directories: '../conformance',
           dependencies: [cmocka, dependency('libibverbs'), dependency('libmlx4'),
                          dependency('libmlx5'),
                          dependency('librdmacm'), system])
