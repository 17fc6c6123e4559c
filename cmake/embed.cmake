# Device-side helper texts (*.inc) become lists of bytes, which the sources include as "PATH.inc.bytes".
if(CMAKE_SCRIPT_MODE_FILE)
  file(READ ${TEXT} digits HEX)
  string(REGEX REPLACE "(..)" "0x\\1," bytes "${digits}")
  file(WRITE ${BYTES} "${bytes}\n")
  return()
endif()

file(GLOB_RECURSE embedded_texts CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR} src/*.inc backends/*.inc)
foreach(text ${embedded_texts})
  set(bytes ${PROJECT_BINARY_DIR}/embedded/${text}.bytes)
  add_custom_command(OUTPUT ${bytes} DEPENDS ${text} VERBATIM
    COMMAND ${CMAKE_COMMAND} -DTEXT=${PROJECT_SOURCE_DIR}/${text} -DBYTES=${bytes} -P ${CMAKE_CURRENT_LIST_FILE})
  list(APPEND library_sources ${bytes})
endforeach()
target_include_directories(internals INTERFACE ${PROJECT_BINARY_DIR}/embedded)
