\echo Use "CREATE EXTENSION vdb_pgvector" to load this file. \quit

-- pgvector's schema comes before vdb's on the search path, unless we are to go into vdb's own.
DO $$
BEGIN
    IF NOT EXISTS (SELECT FROM pg_catalog.pg_type t JOIN pg_catalog.pg_proc p ON p.oid = typinput::oid
                   WHERE t.oid = 'vector'::regtype::oid AND prosrc = 'vector_in') THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = 'the type "vector" is vdb''s own here, and not pgvector''s',
            HINT = 'Create vdb_pgvector in pgvector''s schema, and vdb in another.';
    END IF;
END
$$;
