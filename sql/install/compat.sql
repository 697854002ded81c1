
-- pgvector's access methods, as other names for vdb's.

SELECT pg_catalog.set_config('search_path', pg_catalog.format(
           '%s, %s, pg_temp', pg_catalog.quote_ident(current_schema), pronamespace::regnamespace), true)
FROM pg_catalog.pg_am JOIN pg_catalog.pg_proc p ON p.oid = amhandler::oid WHERE amname = 'vdb';

CREATE FUNCTION hnswhandler(internal) RETURNS index_am_handler
    AS '$libdir/vdb_compat', 'vdb_compat_hnsw' LANGUAGE C;
CREATE ACCESS METHOD hnsw TYPE INDEX HANDLER hnswhandler;
COMMENT ON ACCESS METHOD hnsw IS 'vdb''s index, under pgvector''s name';

CREATE FUNCTION ivfflathandler(internal) RETURNS index_am_handler
    AS '$libdir/vdb_compat', 'vdb_compat_ivfflat' LANGUAGE C;
CREATE ACCESS METHOD ivfflat TYPE INDEX HANDLER ivfflathandler;
COMMENT ON ACCESS METHOD ivfflat IS 'vdb''s index, under pgvector''s name';
