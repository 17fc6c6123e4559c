# The Python extension, wherever Python's headers are found. It keeps to the limited API, so it serves every version.

find_package(Python 3.10 QUIET COMPONENTS Interpreter Development.Module)
if(SKBUILD AND NOT Python_FOUND)
  message(FATAL_ERROR "The Python package needs Python's headers: run scripts/install-deps, or install python3-dev")
endif()
if(Python_FOUND AND NOT TILEWRIGHT_SANITIZE AND NOT TILEWRIGHT_FUZZ)
  file(GLOB extension_sources CONFIGURE_DEPENDS python/native/*.c)
  add_library(tilewright_python MODULE ${extension_sources})
  target_link_libraries(tilewright_python PRIVATE tilewright_shared Python::Module)
  set_target_properties(tilewright_python PROPERTIES OUTPUT_NAME _native PREFIX "" SUFFIX .abi3.so INSTALL_RPATH $ORIGIN)
endif()
