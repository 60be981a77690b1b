snugrt_component(api)
set_source_files_properties(load.cc PROPERTIES COMPILE_DEFINITIONS SNUGRT_VERSION="${PROJECT_VERSION}")
