/* The demo's sample tables, in SQL that both PostgreSQL and SQLite accept. */
#pragma once

struct demo_table {
    const char *name;
    const char *sql; /* creates and fills it, and fails if it exists */
};

/* Ends with a NULL name. */
extern const struct demo_table demo_tables[];
