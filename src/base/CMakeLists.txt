file(GLOB sources CONFIGURE_DEPENDS *.c)
target_sources(lowland PRIVATE ${sources})
