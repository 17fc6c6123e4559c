# What `cmake --install` copies: into a Python wheel, or into a prefix, from which CPack makes a Debian package.

if(SKBUILD)
  # Where pip's NVRTC 13 and 12 lie, for a machine with no toolkit.
  set_target_properties(tilewright_shared tilewright PROPERTIES
    INSTALL_RPATH "$ORIGIN/../nvidia/cu13/lib;$ORIGIN/../nvidia/cuda_nvrtc/lib")
  install(TARGETS tilewright_shared tilewright_python tilewright DESTINATION tilewright)
  return()
endif()

set_target_properties(tilewright_shared PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR})
install(TARGETS tilewright)
install(TARGETS tilewright_shared tilewright_static EXPORT tilewright)
install(DIRECTORY include/ TYPE INCLUDE)
install(DIRECTORY kernels DESTINATION ${CMAKE_INSTALL_DATADIR}/tilewright)
install(FILES README.md LICENSE TYPE DOC)
install(FILES docs/tilewright.1 DESTINATION ${CMAKE_INSTALL_MANDIR}/man1)
install(FILES scripts/tilewright.bash DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions RENAME tilewright)

# find_package(tilewright) gives tilewright::tilewright and tilewright::static.
include(CMakePackageConfigHelpers)
set(package_directory ${CMAKE_INSTALL_LIBDIR}/cmake/tilewright)
write_basic_package_version_file(tilewrightConfigVersion.cmake COMPATIBILITY SameMajorVersion)
install(EXPORT tilewright NAMESPACE tilewright:: FILE tilewrightConfig.cmake DESTINATION ${package_directory})
install(FILES ${PROJECT_BINARY_DIR}/tilewrightConfigVersion.cmake DESTINATION ${package_directory})

# The .pc file names its paths from its own place, so it holds for any --prefix.
file(RELATIVE_PATH pc_to_includes ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_FULL_INCLUDEDIR})
list(JOIN library_packages " " pc_requires)
list(JOIN system_libraries " -l" pc_libraries)
configure_file(cmake/tilewright.pc.in tilewright.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/tilewright.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

set(CPACK_GENERATOR DEB)
set(CPACK_STRIP_FILES ON)
set(CPACK_PACKAGE_CONTACT "The tilewright developers")
set(CPACK_PACKAGE_DESCRIPTION "A small tensor compiler: a C library, its header and a command line.")
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS ON)
set(CPACK_DEBIAN_PACKAGE_RECOMMENDS
  "gcc | c-compiler, libc6-dev, libdlpack-dev, libjansson-dev, libsqlite3-dev, libxxhash-dev, ocl-icd-libopencl1")
include(CPack)
