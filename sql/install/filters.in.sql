
-- Filter columns. They need no operators, since a search knows the types' own.
DO $$
DECLARE
    method text;
    type text;
BEGIN
    FOREACH method IN ARRAY '{@methods@}'::text[] LOOP
        FOREACH type IN ARRAY '{bool,int2,int4,int8,date,timestamp,timestamptz,text,uuid}'::text[]
        LOOP
            EXECUTE pg_catalog.format(
                'CREATE OPERATOR CLASS %1$s_ops DEFAULT FOR TYPE pg_catalog.%1$I USING %2$s'
                ' AS STORAGE pg_catalog.%1$I', type, method);
        END LOOP;
    END LOOP;
END
$$;
