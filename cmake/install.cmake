# What `cmake --install` gives: the headers, both libraries, the executable, and a package for find_package(snugrt).
# The wheel's layout is in python/CMakeLists.txt.

include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/snugrt)
set_property(TARGET snugrt_cli APPEND PROPERTY INSTALL_RPATH $ORIGIN/../${CMAKE_INSTALL_LIBDIR})
install(TARGETS snugrt snugrt_runtime_only EXPORT snugrt)
install(TARGETS snugrt_cli)
if(SNUGRT_BUILD_ORT)
  install(TARGETS snugrt_ort)
endif()
if(SNUGRT_BUILD_SERVER)
  install(TARGETS snugrt_server)
endif()
install(DIRECTORY include/snugrt TYPE INCLUDE)
install(EXPORT snugrt NAMESPACE snugrt:: FILE snugrtConfig.cmake DESTINATION ${package_folder})
write_basic_package_version_file(snugrtConfigVersion.cmake COMPATIBILITY SameMinorVersion)
install(FILES ${PROJECT_BINARY_DIR}/snugrtConfigVersion.cmake DESTINATION ${package_folder})
