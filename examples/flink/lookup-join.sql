-- Names the province of 40 made-up orders, from the tables of `dimserve demo`. There are 31
-- provinces, so the last nine orders find none. docs/flink.md says how to run it.

-- As given by: curl 127.0.0.1:8080/tables/dim_base_province/flink.sql
CREATE TABLE `dim_base_province` (
  -- A miss joins as a row of NULLs, even in an inner join.
  `id` BIGINT,
  `name` STRING,
  `region_id` BIGINT,
  `area_code` STRING,
  `iso_code` STRING,
  `iso_3166_2` STRING
) WITH (
  'connector' = 'rest-lookup',
  'url' = 'http://127.0.0.1:8080/dim/dim_base_province?_invalid=miss',
  'format' = 'json',
  'json.timestamp-format.standard' = 'ISO-8601',
  'asyncPolling' = 'true',
  'lookup.max-retries' = '60'
);

CREATE TABLE orders (
  province_id BIGINT,
  seen_at AS PROCTIME()
) WITH (
  'connector' = 'datagen',
  'fields.province_id.kind' = 'sequence',
  'fields.province_id.start' = '1',
  'fields.province_id.end' = '40'
);

SELECT o.province_id, p.name
FROM orders AS o
LEFT JOIN dim_base_province FOR SYSTEM_TIME AS OF o.seen_at AS p ON p.id = o.province_id;
