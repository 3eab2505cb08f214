project('softhca', 'c',
        version: '0.1.0',
        license: 'BSD-2-Clause',
        meson_version: '>= 0.61',
        default_options: ['c_std=c11', 'optimization=2', 'debug=true', 'warning_level=2'])

cc = meson.get_compiler('c')
fs = import('fs')

add_project_arguments(
    '-D_GNU_SOURCE', '-U_FILE_OFFSET_BITS',
    '-DSOFTHCA_VERSION="@0@"'.format(meson.project_version()),
    '-Wshadow', '-Wconversion', '-Wno-sign-conversion', '-Wstrict-prototypes',
    '-Wmissing-prototypes', '-Wformat=2', '-Wvla', '-Wundef',
    language: 'c')
# GCC checks narrowing. clang would also want a cast wherever an enumeration fills a narrow field.
if cc.get_id() == 'clang'
    add_project_arguments('-Wno-implicit-int-conversion', language: 'c')
endif
if get_option('b_sanitize').contains('undefined')
    # Its checks hide from GCC the ranges that make a narrowing safe.
    add_project_arguments('-fno-sanitize-recover=undefined', '-Wno-conversion', language: 'c')
endif
if get_option('b_sanitize') != 'none'
    add_project_arguments('-DSOFTHCA_INVARIANTS', language: 'c')
endif
if get_option('fuzz')
    add_project_arguments('-fsanitize=fuzzer-no-link', '-fprofile-instr-generate',
                          '-fcoverage-mapping', language: 'c')
endif
if get_option('bundled')
    add_project_arguments('-DSOFTHCA_OLD_GLIBC',
                          '-include' + meson.current_source_dir() / 'src/os/old_glibc.h',
                          language: 'c')
    add_project_link_arguments('-Wl,--enable-new-dtags,-rpath,$ORIGIN/../lib/softhca', language: 'c')
endif

# Nothing links these, so no dependency would miss them.
foreach header : ['infiniband/umad.h', 'infiniband/verbs.h', 'isa-l/crc.h', 'rdma/rdma_cma.h']
    cc.has_header(header, required: true)
endforeach

# For every folder below:
#   run_command(sources, '*.c', 'folder', check: true).stdout().split()
sources = find_program('scripts/sources')
includes = include_directories('src', 'include')
system = [dependency('threads'), cc.find_library('dl', required: false)]

subdir('src')
subdir('man')

install_data('scripts/completion.bash', rename: 'softhca',
             install_dir: get_option('datadir') / 'bash-completion/completions')
install_data('scripts/valgrind.supp', install_dir: get_option('datadir') / 'softhca')
install_data('LICENSE', install_dir: get_option('datadir') / 'doc/softhca')

# A cross build has only the libraries that the unit tests need.
cmocka = dependency('cmocka', required: get_option('tests'))
if cmocka.found() and meson.is_cross_build()
    subdir('tests/unit')
elif cmocka.found()
    subdir('tests')
    subdir('bench')
endif
if not (meson.is_cross_build() or get_option('bundled'))
    subdir('examples')
endif

alias_target('product', product)
