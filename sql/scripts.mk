# The extensions' scripts, put together from sql/install. A file named *.in.* is a template.

SQL_PARTS = $(wildcard sql/install/*) sql/scripts.mk
part = cat $(patsubst %,sql/install/%.sql,$(1));
for_type = sed 's/@type@/$(2)/g; s/@norm@/$(3)/' sql/install/$(1).in.sql;
for_methods = sed 's/@methods@/$(2)/' $(patsubst %,sql/install/%.in.sql,$(1));
METHODS_SQL = vdb,vdb_hnsw,vdb_faiss

build/vdb--$(VDB_VERSION).sql: $(SQL_PARTS)
	@mkdir -p build
	@{ $(call part,support) \
	$(call for_type,type,vector,vector_norm) \
	$(foreach type,halfvec sparsevec,$(call for_type,type,$(type),l2_norm)) \
	$(foreach type,vector halfvec,$(call for_type,dense,$(type))) \
	$(call part,casts bit index) \
	$(call for_methods,classes filters,$(METHODS_SQL)) \
	$(call part,admin recall collection node) } > $@

# An update script is the concatenation, in name order, of the files in sql/updates/OLD--NEW.
$(UPDATES): build/vdb--%.sql: $(wildcard sql/updates/*/*.sql)
	@mkdir -p build
	@{ printf '%s\n' '\echo Use "ALTER EXTENSION vdb UPDATE" to load this file. \quit'; \
	cat $(sort $(wildcard sql/updates/$*/*.sql)); } > $@

build/vdb_pgvector--1.sql: $(SQL_PARTS)
	@mkdir -p build
	@{ $(call part,pgvector) $(call for_methods,classes,$(METHODS_SQL)) } > $@

# The extension "vector" cannot require vdb, since dumps and frameworks create it without CASCADE.
# So it holds vdb's objects itself, unless the database has vdb. Its version is pgvector's 0.8,
# which clients look for, followed by vdb's.
ALIASES = hnsw,ivfflat
COMPAT_UPDATES = $(subst --,--0.8.,$(UPDATES:build/vdb%=build/vector%))
COMPAT_DATA = build/vector.control build/vector--0.8.$(VDB_VERSION).sql $(COMPAT_UPDATES)
unless_vdb = \
	echo "DO \$$do\$$ BEGIN IF NOT EXISTS (SELECT FROM pg_catalog.pg_extension WHERE extname = 'vdb')"; \
	echo 'THEN EXECUTE $$vdb$$'; cat $(1); echo '$$vdb$$; END IF; END $$do$$;';

build/vector.control: sql/install/vector.in.control vdb.control
	@mkdir -p build
	@sed 's/@version@/0.8.$(VDB_VERSION)/' $< > $@

build/vector--0.8.$(VDB_VERSION).sql: build/vdb--$(VDB_VERSION).sql
	@{ head -n 1 $<; $(call unless_vdb,$<) $(call part,compat) \
	$(call for_methods,classes filters,$(ALIASES)) } > $@

$(COMPAT_UPDATES): $(UPDATES)
	@mkdir -p build
	@{ $(call unless_vdb,$(subst --0.8.,--,$(@:build/vector%=build/vdb%))) } > $@
