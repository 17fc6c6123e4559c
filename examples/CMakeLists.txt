# Builds each C example against an installed tilewright, once with each of its libraries.
cmake_minimum_required(VERSION 3.20)
project(tilewright_examples LANGUAGES C)

find_package(tilewright 0.1 REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.c)
foreach(source ${sources})
  cmake_path(GET source STEM name)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE tilewright::tilewright m)
  add_executable(${name}-static ${source})
  target_link_libraries(${name}-static PRIVATE tilewright::static)
endforeach()
