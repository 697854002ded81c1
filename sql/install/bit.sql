
-- Distances between bit strings.

CREATE FUNCTION hamming_distance(bit, bit) RETURNS double precision
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE SUPPORT vdb_distance_support
    AS 'MODULE_PATHNAME', 'vdb_hamming_distance';
CREATE OPERATOR <~> (
    FUNCTION = hamming_distance, LEFTARG = bit, RIGHTARG = bit, COMMUTATOR = <~>
);

CREATE FUNCTION jaccard_distance(bit, bit) RETURNS double precision
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE SUPPORT vdb_distance_support
    AS 'MODULE_PATHNAME', 'vdb_jaccard_distance';
CREATE OPERATOR <%> (
    FUNCTION = jaccard_distance, LEFTARG = bit, RIGHTARG = bit, COMMUTATOR = <%>
);
