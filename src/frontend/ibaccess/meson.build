# It has its own hidden copy of the adapter, and the wrappers that keep registered pages, so it needs
# no `softhca run`.
ibaccess_library = shared_library(
    'softhca-iba', run_command(sources, '*.c', '.', check: true).stdout().split(),
    files('../../preload/heap.c', '../../preload/address_space.c'),
    soversion: '1',
    c_args: lto_compile,
    include_directories: includes,
    dependencies: system,
    gnu_symbol_visibility: 'hidden',
    link_with: archive,
    link_args: lto_link + ['-Wl,-z,nodelete',
                           '-Wl,--version-script=' + meson.current_source_dir() /
                           '../../preload/address_space.map',
                           '-Wl,--version-script=' + meson.current_source_dir() / 'ibaccess.map'],
    link_depends: ['ibaccess.map', '../../preload/address_space.map'],
    install: true, install_dir: 'lib')

ibaccess = declare_dependency(link_with: ibaccess_library,
                              include_directories: include_directories('../../../include'))

foreach folder : ['iba', 'iba/public']
    install_headers(run_command(sources, '--flat', '*.h', '../../../include' / folder,
                                check: true).stdout().split(),
                    subdir: 'softhca' / folder)
endforeach

configure_file(input: 'softhca-iba.pc.in', output: 'softhca-iba.pc',
               configuration: {'version': meson.project_version()},
               install: true, install_dir: 'lib/pkgconfig')

product += custom_target(
    input: ibaccess_library, output: 'libsofthca-iba.staged', capture: true, build_by_default: true,
    command: ['sh', '-c', 'install -D "$0" "$1.1" && ln -sf libsofthca-iba.so.1 "$1"', '@INPUT@',
              'lib/libsofthca-iba.so'])
