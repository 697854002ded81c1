
-- Immutable segments on nodes.

CREATE FUNCTION vdb_adopt_node(server name, previous_owner text DEFAULT NULL) RETURNS integer
    AS 'MODULE_PATHNAME' LANGUAGE C;
CREATE FUNCTION vdb_check_segment_write() RETURNS trigger AS 'MODULE_PATHNAME' LANGUAGE C;

-- The tables of expired segments that are still to be dropped on their nodes.
CREATE TABLE vdb_expired_segments (
    server_id oid NOT NULL,
    role_id oid NOT NULL,
    table_name text NOT NULL
);
ALTER TABLE vdb_expired_segments REPLICA IDENTITY FULL;
GRANT SELECT ON vdb_expired_segments TO PUBLIC;

DROP EVENT TRIGGER vdb_before_ddl;
DROP EVENT TRIGGER vdb_after_ddl;
CREATE EVENT TRIGGER vdb_after_ddl ON ddl_command_end
    WHEN TAG IN ('ALTER DOMAIN', 'ALTER FOREIGN TABLE', 'ALTER TABLE', 'ALTER TYPE',
                 'CREATE FOREIGN TABLE', 'CREATE INDEX')
    EXECUTE FUNCTION vdb_follow_ddl();
ALTER EVENT TRIGGER vdb_after_ddl ENABLE ALWAYS;

CREATE FUNCTION vdb_protect_moved_segments() RETURNS void AS 'MODULE_PATHNAME' LANGUAGE C;
SELECT vdb_protect_moved_segments();
DROP FUNCTION vdb_protect_moved_segments();
