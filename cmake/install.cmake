# Two layouts: that of `cmake --install`, with a package for find_package(snugrt), and the wheel's.

include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

# Each is loaded only when it is used, and lies beside the library.
set(modules)
foreach(module snugrt_ort snugrt_sentencepiece snugrt_server)
  if(TARGET ${module})
    list(APPEND modules ${module})
  endif()
endforeach()
set_target_properties(snugrt ${modules} PROPERTIES INSTALL_RPATH $ORIGIN)
set_target_properties(snugrt_cli PROPERTIES INSTALL_RPATH $ORIGIN/../${CMAKE_INSTALL_LIBDIR})

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/snugrt)
install(TARGETS snugrt snugrt_runtime_only EXPORT snugrt)
install(TARGETS ${modules} DESTINATION ${CMAKE_INSTALL_LIBDIR})
install(TARGETS snugrt_cli)
install(DIRECTORY include/snugrt TYPE INCLUDE)
install(EXPORT snugrt NAMESPACE snugrt:: FILE snugrtConfig.cmake DESTINATION ${package_folder})
write_basic_package_version_file(snugrtConfigVersion.cmake COMPATIBILITY SameMinorVersion)
install(FILES ${PROJECT_BINARY_DIR}/snugrtConfigVersion.cmake DESTINATION ${package_folder})

if(SKBUILD)
  # NVRTC is in NVIDIA's wheel, beside ours.
  set_property(TARGET snugrt APPEND PROPERTY INSTALL_RPATH $ORIGIN/../../nvidia/cu13/lib)
  # The executable finds the library from the scripts folder, or from where auditwheel moves it.
  set(python_lib $ORIGIN/../lib/python${Python_VERSION_MAJOR}.${Python_VERSION_MINOR})
  set_property(TARGET snugrt_cli APPEND PROPERTY INSTALL_RPATH ${python_lib}/site-packages/snugrt/lib
               ${python_lib}/dist-packages/snugrt/lib $ORIGIN/../snugrt/lib)
  set_target_properties(_core PROPERTIES INSTALL_RPATH $ORIGIN/lib)
  install(TARGETS _core DESTINATION snugrt COMPONENT wheel)
  install(FILES ${PROJECT_BINARY_DIR}/python/snugrt/_core.pyi DESTINATION snugrt COMPONENT wheel)
  install(TARGETS snugrt ${modules} DESTINATION snugrt/lib COMPONENT wheel)
  install(DIRECTORY include DESTINATION snugrt COMPONENT wheel)
  install(TARGETS snugrt_cli DESTINATION ${SKBUILD_SCRIPTS_DIR} COMPONENT wheel)
endif()
