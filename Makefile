# The front door. premake5.lua describes the build.
CUDA ?= /usr/local/cuda
MAKEFLAGS += --no-print-directory

.PHONY: all
all:
	@premake4 --file=premake5.lua --cuda=$(CUDA) gmake >/dev/null
	@$(MAKE) -s -j2 -C build/make
