
-- The access methods.

CREATE FUNCTION vdb_handler(internal) RETURNS index_am_handler AS 'MODULE_PATHNAME' LANGUAGE C;
CREATE ACCESS METHOD vdb TYPE INDEX HANDLER vdb_handler;
COMMENT ON ACCESS METHOD vdb IS 'self-tuning nearest-neighbour index';

CREATE FUNCTION vdb_hnsw_handler(internal) RETURNS index_am_handler AS 'MODULE_PATHNAME' LANGUAGE C;
CREATE ACCESS METHOD vdb_hnsw TYPE INDEX HANDLER vdb_hnsw_handler;
COMMENT ON ACCESS METHOD vdb_hnsw IS 'nearest-neighbour graph, searched by FAISS';

CREATE FUNCTION vdb_faiss_handler(internal) RETURNS index_am_handler
    AS 'MODULE_PATHNAME' LANGUAGE C;
CREATE ACCESS METHOD vdb_faiss TYPE INDEX HANDLER vdb_faiss_handler;
COMMENT ON ACCESS METHOD vdb_faiss IS 'nearest-neighbour index of a kind that FAISS offers';
