# The library is optimized as a whole. Where there are tests, objects also hold machine code, so that
# those many programs link quickly.
lto_compile = []
lto_link = []
plain_link = []
if get_option('lto') and cc.get_id() == 'gcc'
    fat = not get_option('tests').disabled()
    lto_compile = fat ? ['-flto', '-ffat-lto-objects'] : ['-flto']
    lto_link = ['-flto=auto']
    plain_link = fat ? ['-fno-lto'] : lto_link
endif

archive_sources = []
foreach file : run_command(sources, '*.c', '.', check: true).stdout().split()
    if not (file.startswith('preload/') or file.startswith('cli/') or
            file.startswith('frontend/ibaccess/'))
        archive_sources += file
    endif
endforeach

archive = static_library('softhca-internal', archive_sources,
                         c_args: lto_compile,
                         include_directories: includes,
                         dependencies: system,
                         gnu_symbol_visibility: 'hidden',
                         pic: true)

# What a program needs to use the internals directly.
internals = declare_dependency(link_with: archive, link_args: plain_link,
                               include_directories: includes, dependencies: system)

# Everything is hidden unless marked EXPORT. The maps only give symbols their versions.
maps = run_command(sources, '*.map', 'preload', check: true).stdout().split()
# Binding a symbol at its first call would take kilobytes of the calling thread's stack.
library_link = ['-Wl,-z,nodelete', '-Wl,-z,now', '-Wl,--wrap=socket']
foreach map : maps
    library_link += '-Wl,--version-script=' + meson.current_source_dir() / map
endforeach

library = shared_library('softhca',
                         run_command(sources, '*.c', 'preload', check: true).stdout().split(),
                         c_args: ['-U_FORTIFY_SOURCE'],
                         include_directories: includes,
                         dependencies: system,
                         gnu_symbol_visibility: 'hidden',
                         link_with: archive,
                         link_args: lto_link + library_link,
                         link_depends: maps,
                         install: true, install_dir: 'lib')

command = executable('softhca',
                     run_command(sources, '*.c', 'cli', check: true).stdout().split(),
                     dependencies: [internals, dependency('jansson'), dependency('libmnl'),
                                    dependency('ncursesw')],
                     install: true, install_dir: 'bin')

# The build folder gets the installed layout, by which the command finds its library.
product = []
foreach part : [[library, 'lib/libsofthca.so'], [command, 'bin/softhca']]
    product += custom_target(input: part[0], output: fs.name(part[1]) + '.staged', capture: true,
                             command: ['install', '-D', '@INPUT@', part[1]],
                             build_by_default: true)
endforeach

subdir('frontend/ibaccess')
