# `make && make install` builds and installs the extension. The targets that set up their own
# machine and cluster (demo, test, bench, psql, lint) are in tools/dev.mk.

PG_CONFIG ?= pg_config
VDB_VERSION := $(shell sed -n "s/^default_version = '\(.*\)'/\1/p" vdb.control)

# What takes minutes to make is kept outside the checkout. FAISS_PREFIX selects an existing build.
export VDB_CACHE ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/vdb
FAISS_PREFIX ?= $(VDB_CACHE)/faiss-1.11.0-4

MODULE_big = vdb
EXTENSION = vdb vdb_pgvector
OBJS = $(patsubst %.c,%.o,$(wildcard src/*.c src/*/*.c))
UPDATES = $(patsubst sql/updates/%,build/vdb--%.sql,$(wildcard sql/updates/*--*))
DATA_built = build/vdb--$(VDB_VERSION).sql build/vdb_pgvector--1.sql $(UPDATES)
REGRESS = $(basename $(notdir $(wildcard sql/*.sql)))
REGRESS_OPTS = --load-extension=vdb
EXTRA_CLEAN = build $(OBJS:.o=.d) vdb_*.so src/*/library/*.[od]

# -iquote keeps src/faiss and src/storage from shadowing FAISS's and PostgreSQL's <headers>.
PG_CPPFLAGS = -iquote src -isystem $(FAISS_PREFIX)/include -isystem $(includedir) -MMD -MP
PG_CFLAGS = -std=gnu23 -Wextra -Wno-unused-parameter -Wno-declaration-after-statement \
	-fvisibility=hidden -fno-math-errno $(if $(WERROR),-Werror)
SHLIB_LINK = -Wl,-Bsymbolic -lpq -lm

# JIT inlining gains nothing from kernels that are chosen at run time.
override with_llvm = no

# Without the server's headers only the targets that install them can run.
PGXS := $(shell $(PG_CONFIG) --pgxs 2>/dev/null)
-include $(PGXS)
-include $(OBJS:.o=.d) $(wildcard src/*/library/*.d)
include tools/dev.mk tools/stress.mk tools/package.mk tools/safety.mk tools/faults.mk sql/scripts.mk

# Loops vectorise only at -O3, and only if their counters cannot wrap.
VECTORISED = src/kernel/quant%.o src/kernel/packed.o
$(VECTORISED): CFLAGS += -O3 -fno-wrapv
$(VECTORISED:%=build/arm/%): ARM_CFLAGS += -O3 -fno-wrapv

# GCC would fuse only some multiplications, and halves would not be as far apart as their floats.
src/kernel/distance.o: CFLAGS += --param=avoid-fma-max-bits=0

# FAISS is a library of its own, which vdb.so loads when it first needs it. x86-64 has two builds.
FAISS_LIBRARIES = vdb_faiss.so $(if $(filter x86_64,$(host_cpu)),vdb_faiss_avx2.so)
all: $(FAISS_LIBRARIES)
install: install-faiss
uninstall: uninstall-faiss
.PHONY: install-faiss uninstall-faiss

$(FAISS_PREFIX)/lib/libfaiss_c.a:
	tools/build-faiss $(FAISS_PREFIX)

# `sudo make install` has another cache, and must not build FAISS again in it.
ifneq ($(MAKECMDGOALS) $(wildcard vdb_faiss.so),install vdb_faiss.so)
$(filter src/faiss/%,$(OBJS)) src/faiss/library/library.o: | $(FAISS_PREFIX)/lib/libfaiss_c.a
endif

$(FAISS_LIBRARIES): vdb_%.so: src/faiss/library/library.o
	$(CC) $(CFLAGS) $(LDFLAGS) -shared -Wl,--exclude-libs,ALL,--no-undefined -o $@ $< \
		$(addprefix $(FAISS_PREFIX)/lib/,libfaiss_c.a lib$*.a) -lopenblas -lstdc++ -fopenmp -lm

install-faiss: $(FAISS_LIBRARIES) installdirs-lib
	$(INSTALL_SHLIB) $(FAISS_LIBRARIES) '$(DESTDIR)$(pkglibdir)/'

uninstall-faiss:
	rm -f $(addprefix '$(DESTDIR)$(pkglibdir)'/,$(FAISS_LIBRARIES))

# The extension "vector", for servers that have no pgvector.
COMPAT_CONTROL = $(DESTDIR)$(datadir)/extension/vector.control
all: vdb_compat.so $(COMPAT_DATA)
.PHONY: install-compat uninstall-compat refuse-pgvector

vdb_compat.so: src/compat/library/compat.o
	$(CC) $(CFLAGS) $(LDFLAGS) -shared -o $@ $<

refuse-pgvector:
	@if [ -e '$(COMPAT_CONTROL)' ] && ! grep -q 'libdir/vdb' '$(COMPAT_CONTROL)'; then \
		echo "$(COMPAT_CONTROL) is pgvector's. Beside it, use the extension vdb_pgvector." >&2; \
		exit 1; \
	fi

install-compat: refuse-pgvector vdb_compat.so $(COMPAT_DATA) installdirs
	$(INSTALL_SHLIB) vdb_compat.so '$(DESTDIR)$(pkglibdir)/'
	$(INSTALL_DATA) $(COMPAT_DATA) '$(DESTDIR)$(datadir)/extension/'

uninstall-compat: refuse-pgvector
	rm -f '$(DESTDIR)$(pkglibdir)/vdb_compat.so' \
		$(addprefix '$(DESTDIR)$(datadir)/extension'/,$(notdir $(COMPAT_DATA)))
