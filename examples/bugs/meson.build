verbs = [dependency('libibverbs'), dependency('librdmacm')]
shared = ['pair.c', 'connection.c']
pair = static_library('pair', shared, dependencies: verbs)
foreach file : run_command(sources, '*.c', '.', check: true).stdout().split()
    if fs.name(file) not in shared
        executable(fs.stem(file), file, link_with: pair, dependencies: verbs)
    endif
endforeach
