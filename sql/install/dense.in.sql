
-- What @type@ has for being dense.

CREATE FUNCTION @type@_to_float4(@type@, integer, boolean) RETURNS real[]
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE
    AS 'MODULE_PATHNAME', 'vdb_@type@_to_array';

CREATE FUNCTION @type@_spherical_distance(@type@, @type@) RETURNS double precision
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE
    AS 'MODULE_PATHNAME', 'vdb_@type@_spherical_distance';

CREATE FUNCTION vector_dims(@type@) RETURNS integer
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE
    AS 'MODULE_PATHNAME', 'vdb_@type@_dims';

CREATE FUNCTION binary_quantize(@type@) RETURNS bit
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE
    AS 'MODULE_PATHNAME', 'vdb_@type@_binary_quantize';

CREATE FUNCTION subvector(@type@, integer, integer) RETURNS @type@
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE
    AS 'MODULE_PATHNAME', 'vdb_@type@_subvector';

-- Arithmetic

CREATE FUNCTION @type@_add(@type@, @type@) RETURNS @type@
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE
    AS 'MODULE_PATHNAME', 'vdb_@type@_add';

CREATE FUNCTION @type@_sub(@type@, @type@) RETURNS @type@
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE
    AS 'MODULE_PATHNAME', 'vdb_@type@_subtract';

CREATE FUNCTION @type@_mul(@type@, @type@) RETURNS @type@
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE
    AS 'MODULE_PATHNAME', 'vdb_@type@_multiply';

CREATE FUNCTION @type@_concat(@type@, @type@) RETURNS @type@
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE
    AS 'MODULE_PATHNAME', 'vdb_@type@_concat';

CREATE OPERATOR + (
    FUNCTION = @type@_add, LEFTARG = @type@, RIGHTARG = @type@,
    COMMUTATOR = +
);

CREATE OPERATOR - (
    FUNCTION = @type@_sub, LEFTARG = @type@, RIGHTARG = @type@
);

CREATE OPERATOR * (
    FUNCTION = @type@_mul, LEFTARG = @type@, RIGHTARG = @type@,
    COMMUTATOR = *
);

CREATE OPERATOR || (
    FUNCTION = @type@_concat, LEFTARG = @type@, RIGHTARG = @type@
);

-- Aggregates

CREATE FUNCTION @type@_accum(double precision[], @type@) RETURNS double precision[]
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE
    AS 'MODULE_PATHNAME', 'vdb_@type@_accum';

CREATE FUNCTION @type@_combine(double precision[], double precision[]) RETURNS double precision[]
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE
    AS 'MODULE_PATHNAME', 'vdb_vector_combine';

CREATE FUNCTION @type@_avg(double precision[]) RETURNS @type@
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE
    AS 'MODULE_PATHNAME', 'vdb_@type@_avg';

CREATE AGGREGATE avg(@type@) (
    STYPE = double precision[], INITCOND = '{0}',
    SFUNC = @type@_accum, COMBINEFUNC = @type@_combine, FINALFUNC = @type@_avg,
    PARALLEL = SAFE
);

CREATE AGGREGATE sum(@type@) (
    STYPE = @type@,
    SFUNC = @type@_add, COMBINEFUNC = @type@_add,
    PARALLEL = SAFE
);

-- To and from sparsevec

CREATE FUNCTION @type@_to_sparsevec(@type@, integer, boolean) RETURNS sparsevec
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'vdb_@type@_to_sparsevec';
CREATE CAST (@type@ AS sparsevec) WITH FUNCTION @type@_to_sparsevec(@type@, integer, boolean) AS IMPLICIT;

CREATE FUNCTION sparsevec_to_@type@(sparsevec, integer, boolean) RETURNS @type@
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'vdb_@type@_from_sparsevec';
CREATE CAST (sparsevec AS @type@) WITH FUNCTION sparsevec_to_@type@(sparsevec, integer, boolean) AS ASSIGNMENT;
