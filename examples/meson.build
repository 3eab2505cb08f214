# The second path finds the library from a copy of the build's programs.
executable('ibaccess_pingpong', 'ibaccess_pingpong.c', dependencies: [ibaccess, system],
           build_rpath: '$ORIGIN/../lib')
executable('replicated_log', 'replicated_log.c',
           dependencies: [dependency('librdmacm'), dependency('libibverbs'), system])
subdir('bugs')
