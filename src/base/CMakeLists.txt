snugrt_component(base)

# build_identity() reads the linker's hash of the code.
target_link_options(snugrt_base INTERFACE LINKER:--build-id=sha1)
set_source_files_properties(hash.cc PROPERTIES COMPILE_OPTIONS -O3)
