# One libFuzzer program for each reader. scripts/fuzz builds, seeds and runs them.
function(add_fuzzer name)
  add_executable(fuzz_${name} ${name}.c ${ARGN})
  target_link_libraries(fuzz_${name} PRIVATE internals tilewright_static)
  target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
endfunction()

add_fuzzer(mlir words.c)
add_fuzzer(schedule words.c)
add_fuzzer(bundle)

set(cli ${PROJECT_SOURCE_DIR}/src/cli/data)
add_fuzzer(tensor_file ${cli}/array.c ${cli}/convert.c ${cli}/files.c ${cli}/npy.c ${cli}/report.c ${cli}/tensor_file.c)
target_link_libraries(fuzz_tensor_file PRIVATE PkgConfig::CLI_DEPS)
target_link_options(fuzz_tensor_file PRIVATE LINKER:--wrap=fail)
