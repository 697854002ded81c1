\echo Use "CREATE EXTENSION" to load this file. \quit

-- Tells the planner what a distance costs, TOAST included.
CREATE FUNCTION vdb_distance_support(internal) RETURNS internal
    AS 'MODULE_PATHNAME' LANGUAGE C STRICT;
