# The Python tests build the emulated GPU for themselves. This puts it under the same warnings and linting.
set(emulator_folder ${PROJECT_SOURCE_DIR}/tests/cuda/emulator)
file(GLOB emulator_sources CONFIGURE_DEPENDS ${emulator_folder}/*.c)
add_library(emulated_gpu OBJECT ${emulator_sources})
target_compile_definitions(emulated_gpu PRIVATE EMULATOR_FOLDER="${emulator_folder}")
target_link_libraries(emulated_gpu PRIVATE lowland)
