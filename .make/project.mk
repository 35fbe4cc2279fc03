# Included by each makefile that premake generates, to add the dependencies that premake leaves out.

# $(call remember,NAME,TEXT[,COMMAND]): keeps TEXT in a file that is as old as its last change, and runs COMMAND on one.
same = $(and $(findstring $1,$2),$(findstring $2,$1))
remember = $(if $(call same,$(strip $(file <$(OBJDIR)/$1)),$(strip $2)),,$(file >$(OBJDIR)/$1,$2)$(shell $3))

# Premake's own rules for these folders race with the compiler.
$(if $(and $(wildcard $(OBJDIR)),$(wildcard $(TARGETDIR))),,$(shell mkdir -p $(OBJDIR) $(TARGETDIR)))

$(call remember,compile.flags,$(or $(ALL_CFLAGS),$(CFLAGS)))
$(OBJECTS): $(OBJDIR)/compile.flags

# `ar` would keep the member of a source that is gone, so the target is removed.
$(call remember,link.words,$(sort $(LINKCMD)),rm -f $(TARGET))

comma := ,
$(TARGET): $(patsubst --version-script=%,%,$(filter --version-script=%,$(subst $(comma), ,$(LINKCMD))))

# An old dependency file may name a source that has moved. The first rule keeps make from compiling one.
%.d: ;
%.c: ;
