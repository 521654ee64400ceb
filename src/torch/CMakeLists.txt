# The shim is compiled on the user's machine, against their PyTorch (python/lowland/device/building.py).
if(LOWLAND_PYTHON)
    install(DIRECTORY ./ DESTINATION lowland/src/torch COMPONENT python FILES_MATCHING PATTERN *.cpp PATTERN *.h)
    install(FILES ../base/huge_pages.h DESTINATION lowland/src/base COMPONENT python)
endif()
