
-- The operator classes of the vector types on the search path. A strategy number is one more than
-- a VdbMetric. As in pgvector, hnsw has no default class, so that a dump always names one.
DO $$
DECLARE
    class record;
BEGIN
    FOR class IN
        SELECT * FROM pg_catalog.unnest('{@methods@}'::text[]) method, (
            SELECT * FROM pg_catalog.unnest('{vector,halfvec,sparsevec}'::text[]) type, (
                VALUES ('l2', 1, '<->'), ('cosine', 2, '<=>'), ('ip', 3, '<#>'), ('l1', 4, '<+>')
            ) metrics (metric, strategy, operator)
            UNION ALL VALUES ('bit', 'hamming', 1, '<~>'), ('bit', 'jaccard', 2, '<%>')
        ) classes
    LOOP
        EXECUTE pg_catalog.format(
            'CREATE OPERATOR CLASS %1$s_%2$s_ops %3$s FOR TYPE %1$I USING %4$s'
            ' AS OPERATOR %5$s %6$s (%1$I, %1$I) FOR ORDER BY pg_catalog.float_ops',
            class.type, class.metric,
            CASE WHEN class.type = 'vector' AND class.metric = 'l2' AND class.method <> 'hnsw'
                 THEN 'DEFAULT' END,
            class.method, class.strategy, class.operator);
    END LOOP;
END
$$;
