snugrt_component(ops)
set_source_files_properties(host_functions.cc PROPERTIES COMPILE_OPTIONS -O2)  # Vectorises suppression.
