
-- vdb_measure_recall runs as its caller, and searches as the caller's own queries would.
--
-- A stored row is an easy query when its neighbours are its siblings. Without `queries`, the
-- function therefore also combines sampled rows, and returns the lowest recall of three kinds:
-- rows, means of rows, and new points with the rows' mean and covariance.

CREATE FUNCTION vdb_measure_recall(index regclass, queries anycompatiblearray DEFAULT NULL::text[],
                                   k integer DEFAULT 10, samples integer DEFAULT 100)
    RETURNS double precision
    LANGUAGE plpgsql STABLE SET enable_seqscan = off SET extra_float_digits = 1 AS $$
DECLARE
    index_expression text := pg_catalog.pg_get_indexdef(index, 1, false);
    operator text;
    type text;
    indexed_rows text;
    search text;
    session_recall text;
    query record;
    found double precision[];
    nearest double precision[];
    hit_counts bigint[] := '{0,0,0}'; -- for each kind of query
    expected_counts bigint[] := '{0,0,0}';
BEGIN
    SELECT pg_catalog.format('OPERATOR(%s.%s)', oprnamespace::regnamespace, oprname),
           pg_catalog.format('%s WHERE (%s)', indrelid::regclass,
                             coalesce(pg_catalog.pg_get_expr(indpred, indrelid), 'true')),
           pg_catalog.format_type(opcintype, -1)
    INTO operator, indexed_rows, type
    FROM pg_catalog.pg_index
    JOIN pg_catalog.pg_opclass c ON c.oid = indclass[0]
    JOIN pg_catalog.pg_am a ON a.oid = opcmethod
    JOIN pg_catalog.pg_proc h ON h.oid = amhandler::oid AND probin ~ '/vdb(_compat)?$'
    JOIN pg_catalog.pg_amop ON amopfamily = opcfamily
    JOIN pg_catalog.pg_operator o ON o.oid = amopopr
    WHERE indexrelid = index::oid;
    IF operator IS NULL THEN
        RAISE wrong_object_type USING MESSAGE = pg_catalog.format('"%s" is not a vdb index', index);
    ELSIF (k >= 1 AND samples >= 1) IS NOT TRUE THEN
        RAISE invalid_parameter_value USING MESSAGE = 'k and samples must be at least 1';
    END IF;

    -- A sampled row is not its own neighbour.
    search := pg_catalog.format(
        'SELECT ARRAY(SELECT %1$s %2$s $1::%5$s FROM %3$s AND (ctid <> $2 OR tableoid <> $3)'
        ' ORDER BY 1 LIMIT %4$s)', index_expression, operator, indexed_rows, k, type);

    -- Planning this query loads the library, which defines vdb.recall.
    EXECUTE pg_catalog.format('SELECT FROM %s LIMIT 0', indexed_rows);
    session_recall := pg_catalog.current_setting('vdb.recall') FROM pg_catalog.pg_settings
                      WHERE name = 'vdb.recall' AND source = 'session';

    FOR query IN EXECUTE CASE WHEN queries IS NOT NULL THEN $given$
        SELECT 1 AS kind, q::text AS vector, '(0,0)'::tid AS ctid, 0::oid AS tableoid
        FROM pg_catalog.unnest($1) q
    $given$ ELSE pg_catalog.format($sampled$
        WITH sampled AS MATERIALIZED (
            SELECT vector::text, ctid, tableoid, pg_catalog.row_number() OVER () - 1 AS number
            FROM (SELECT (%1$s) AS vector, ctid, tableoid FROM %2$s AND %1$s IS NOT NULL
                  ORDER BY pg_catalog.random() LIMIT 5 * $2::bigint) shuffled
        )
        SELECT 1 AS kind, vector, ctid, tableoid FROM sampled WHERE number < $2
        UNION ALL
        SELECT kind, (
            SELECT CASE WHEN is_bits
                THEN pg_catalog.string_agg((total > pg_catalog.random())::int::text, '' ORDER BY i)
                ELSE '[' || pg_catalog.string_agg(
                    least(greatest(total, -bound), bound)::text, ',' ORDER BY i) || ']' END
            FROM (SELECT i, pg_catalog.sum(weights[term] * element::float8) AS total,
                         pg_catalog.max(pg_catalog.abs(element::float8)) AS bound
                  FROM pg_catalog.unnest(vectors) WITH ORDINALITY v(vector, term),
                       pg_catalog.unnest(pg_catalog.string_to_array(
                           pg_catalog.btrim(vector, '[]'), CASE WHEN NOT is_bits THEN ',' END))
                           WITH ORDINALITY e(element, i)
                  GROUP BY i) elements), '(0,0)', 0
        FROM (SELECT pg_catalog.array_agg(vector) AS vectors,
                     pg_catalog.bool_and(vector NOT LIKE '[%%') AS is_bits
              FROM sampled WHERE vector NOT LIKE '{%%' -- sparse vectors are not combined
              GROUP BY number / 5 HAVING pg_catalog.count(*) = 5) groups,
             (VALUES (2, '{0.2,0.2,0.2,0.2,0.2}'::float8[]), (3, '{0.5,0.5,0.5,-0.5,0}'))
                 kinds(kind, weights)
    $sampled$, index_expression, indexed_rows) END USING queries, samples
    LOOP
        EXECUTE search INTO found USING query.vector, query.ctid, query.tableoid;
        PERFORM pg_catalog.set_config('vdb.recall', '1', true);
        EXECUTE search INTO nearest USING query.vector, query.ctid, query.tableoid;

        -- NULL resets the setting, so that an index's own option applies again.
        PERFORM pg_catalog.set_config('vdb.recall', session_recall, true);

        expected_counts[query.kind] := expected_counts[query.kind] + pg_catalog.cardinality(nearest);
        hit_counts[query.kind] := hit_counts[query.kind] + (
            SELECT pg_catalog.count(*) FROM pg_catalog.unnest(found) d
            WHERE (d > nearest[pg_catalog.cardinality(nearest)]) IS NOT TRUE);
    END LOOP;
    RETURN (SELECT pg_catalog.min(hit_counts[kind]::float8 / nullif(expected_counts[kind], 0)::float8)
            FROM pg_catalog.generate_series(1, 3) kind);
END $$;
