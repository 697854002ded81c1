
-- The type @type@. Every name and signature here is pgvector's, which clients and dumps rely on.

CREATE TYPE @type@;

CREATE FUNCTION @type@_in(cstring, oid, integer) RETURNS @type@
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE
    AS 'MODULE_PATHNAME', 'vdb_@type@_in';

CREATE FUNCTION @type@_out(@type@) RETURNS cstring
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE
    AS 'MODULE_PATHNAME', 'vdb_@type@_out';

CREATE FUNCTION @type@_recv(internal, oid, integer) RETURNS @type@
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE
    AS 'MODULE_PATHNAME', 'vdb_@type@_recv';

CREATE FUNCTION @type@_send(@type@) RETURNS bytea
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE
    AS 'MODULE_PATHNAME', 'vdb_@type@_send';

CREATE FUNCTION @type@_typmod_in(cstring[]) RETURNS integer
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE
    AS 'MODULE_PATHNAME', 'vdb_@type@_typmod_in';

-- Floats barely compress, so a large vector goes out of line without the attempt.
CREATE TYPE @type@ (
    INPUT = @type@_in, OUTPUT = @type@_out,
    RECEIVE = @type@_recv, SEND = @type@_send,
    TYPMOD_IN = @type@_typmod_in,
    STORAGE = external
);

-- Casts

CREATE FUNCTION @type@(@type@, integer, boolean) RETURNS @type@
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE
    AS 'MODULE_PATHNAME', 'vdb_@type@_apply_typmod';

CREATE CAST (@type@ AS @type@)
    WITH FUNCTION @type@(@type@, integer, boolean) AS IMPLICIT;

CREATE FUNCTION array_to_@type@(integer[], integer, boolean) RETURNS @type@
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE
    AS 'MODULE_PATHNAME', 'vdb_@type@_from_array';

CREATE CAST (integer[] AS @type@)
    WITH FUNCTION array_to_@type@(integer[], integer, boolean) AS ASSIGNMENT;

CREATE FUNCTION array_to_@type@(real[], integer, boolean) RETURNS @type@
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE
    AS 'MODULE_PATHNAME', 'vdb_@type@_from_array';

CREATE CAST (real[] AS @type@)
    WITH FUNCTION array_to_@type@(real[], integer, boolean) AS ASSIGNMENT;

CREATE FUNCTION array_to_@type@(double precision[], integer, boolean) RETURNS @type@
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE
    AS 'MODULE_PATHNAME', 'vdb_@type@_from_array';

CREATE CAST (double precision[] AS @type@)
    WITH FUNCTION array_to_@type@(double precision[], integer, boolean) AS ASSIGNMENT;

CREATE FUNCTION array_to_@type@(numeric[], integer, boolean) RETURNS @type@
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE
    AS 'MODULE_PATHNAME', 'vdb_@type@_from_array';

CREATE CAST (numeric[] AS @type@)
    WITH FUNCTION array_to_@type@(numeric[], integer, boolean) AS ASSIGNMENT;

-- Distances

CREATE FUNCTION l2_distance(@type@, @type@) RETURNS double precision
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE SUPPORT vdb_distance_support
    AS 'MODULE_PATHNAME', 'vdb_@type@_l2_distance';

CREATE FUNCTION cosine_distance(@type@, @type@) RETURNS double precision
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE SUPPORT vdb_distance_support
    AS 'MODULE_PATHNAME', 'vdb_@type@_cosine_distance';

CREATE FUNCTION inner_product(@type@, @type@) RETURNS double precision
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE SUPPORT vdb_distance_support
    AS 'MODULE_PATHNAME', 'vdb_@type@_inner_product';

CREATE FUNCTION l1_distance(@type@, @type@) RETURNS double precision
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE SUPPORT vdb_distance_support
    AS 'MODULE_PATHNAME', 'vdb_@type@_l1_distance';

CREATE FUNCTION @type@_negative_inner_product(@type@, @type@) RETURNS double precision
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE SUPPORT vdb_distance_support
    AS 'MODULE_PATHNAME', 'vdb_@type@_negative_inner_product';

CREATE FUNCTION @type@_l2_squared_distance(@type@, @type@) RETURNS double precision
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE
    AS 'MODULE_PATHNAME', 'vdb_@type@_l2_squared_distance';

CREATE OPERATOR <-> (
    FUNCTION = l2_distance, LEFTARG = @type@, RIGHTARG = @type@,
    COMMUTATOR = <->
);

CREATE OPERATOR <=> (
    FUNCTION = cosine_distance, LEFTARG = @type@, RIGHTARG = @type@,
    COMMUTATOR = <=>
);

CREATE OPERATOR <#> (
    FUNCTION = @type@_negative_inner_product, LEFTARG = @type@, RIGHTARG = @type@,
    COMMUTATOR = <#>
);

CREATE OPERATOR <+> (
    FUNCTION = l1_distance, LEFTARG = @type@, RIGHTARG = @type@,
    COMMUTATOR = <+>
);

CREATE FUNCTION @norm@(@type@) RETURNS double precision
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE
    AS 'MODULE_PATHNAME', 'vdb_@type@_norm';

CREATE FUNCTION l2_normalize(@type@) RETURNS @type@
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE
    AS 'MODULE_PATHNAME', 'vdb_@type@_l2_normalize';

-- Ordering

CREATE FUNCTION @type@_cmp(@type@, @type@) RETURNS integer
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE
    AS 'MODULE_PATHNAME', 'vdb_@type@_cmp';

CREATE FUNCTION @type@_lt(@type@, @type@) RETURNS boolean
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE
    AS 'MODULE_PATHNAME', 'vdb_@type@_lt';

CREATE FUNCTION @type@_le(@type@, @type@) RETURNS boolean
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE
    AS 'MODULE_PATHNAME', 'vdb_@type@_le';

CREATE FUNCTION @type@_eq(@type@, @type@) RETURNS boolean
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE
    AS 'MODULE_PATHNAME', 'vdb_@type@_eq';

CREATE FUNCTION @type@_ne(@type@, @type@) RETURNS boolean
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE
    AS 'MODULE_PATHNAME', 'vdb_@type@_ne';

CREATE FUNCTION @type@_ge(@type@, @type@) RETURNS boolean
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE
    AS 'MODULE_PATHNAME', 'vdb_@type@_ge';

CREATE FUNCTION @type@_gt(@type@, @type@) RETURNS boolean
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE
    AS 'MODULE_PATHNAME', 'vdb_@type@_gt';

CREATE OPERATOR < (
    FUNCTION = @type@_lt, LEFTARG = @type@, RIGHTARG = @type@,
    COMMUTATOR = >, NEGATOR = >=, RESTRICT = scalarltsel, JOIN = scalarltjoinsel
);

CREATE OPERATOR <= (
    FUNCTION = @type@_le, LEFTARG = @type@, RIGHTARG = @type@,
    COMMUTATOR = >=, NEGATOR = >, RESTRICT = scalarlesel, JOIN = scalarlejoinsel
);

CREATE OPERATOR = (
    FUNCTION = @type@_eq, LEFTARG = @type@, RIGHTARG = @type@,
    COMMUTATOR = =, NEGATOR = <>, RESTRICT = eqsel, JOIN = eqjoinsel
);

CREATE OPERATOR <> (
    FUNCTION = @type@_ne, LEFTARG = @type@, RIGHTARG = @type@,
    COMMUTATOR = <>, NEGATOR = =, RESTRICT = neqsel, JOIN = neqjoinsel
);

CREATE OPERATOR >= (
    FUNCTION = @type@_ge, LEFTARG = @type@, RIGHTARG = @type@,
    COMMUTATOR = <=, NEGATOR = <, RESTRICT = scalargesel, JOIN = scalargejoinsel
);

CREATE OPERATOR > (
    FUNCTION = @type@_gt, LEFTARG = @type@, RIGHTARG = @type@,
    COMMUTATOR = <, NEGATOR = <=, RESTRICT = scalargtsel, JOIN = scalargtjoinsel
);

CREATE OPERATOR CLASS @type@_ops DEFAULT FOR TYPE @type@ USING btree AS
    FUNCTION 1 @type@_cmp(@type@, @type@),
    OPERATOR 1 <,
    OPERATOR 2 <=,
    OPERATOR 3 =,
    OPERATOR 4 >=,
    OPERATOR 5 >;
