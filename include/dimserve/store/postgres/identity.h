/* What logical replication says of a row that was changed or deleted. */
#pragma once

/* An expression on the row `m` of pg_class: the names of the columns in its replica identity, less
 * the generated ones, which are never sent. NULL where it has no usable identity: publishing such a
 * table makes its UPDATEs and DELETEs fail. A deferrable key is none, and from PostgreSQL 18 nor is
 * one with a generated column. */
#define PG_IDENTITY_SQL                                                                            \
    "(SELECT coalesce(array_agg(a.attname) FILTER (WHERE a.attgenerated = ''), '{}')"              \
    " FROM pg_attribute a WHERE a.attrelid = m.oid AND a.attnum > 0 AND NOT a.attisdropped"        \
    "  AND (m.relreplident = 'f' OR a.attnum IN ("                                                 \
    "    SELECT unnest((i.indkey::int2[])[0:i.indnkeyatts - 1]) FROM pg_index i"                   \
    "    WHERE i.indrelid = m.oid AND i.indisvalid AND i.indimmediate AND CASE m.relreplident"     \
    "      WHEN 'd' THEN i.indisprimary WHEN 'i' THEN i.indisreplident END))"                      \
    " HAVING count(*) > 0 AND (bool_and(a.attgenerated = '')"                                      \
    "  OR current_setting('server_version_num')::int < 180000))"
