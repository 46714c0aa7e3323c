/* An index is made in one transaction, so none is ever half built. Other writers wait for it. */
#include <stdlib.h>

#include "../sql.h"
#include "sqlite.h"

/* read.c compares these through a function, which no index serves. */
static bool check_indexable(const struct table *table, const struct column_list *columns,
                            struct error *error)
{
    const struct column *first = &table->columns[columns->at[0]];
    return (first->type != TYPE_BOOLEAN && first->type != TYPE_JSON) ||
           fail(error, ERROR_INVALID_VALUE,
                "no SQLite index can serve lookups by %s of %s, which is %s; put another column "
                "first",
                first->name, table->relation, first->store_type);
}

bool lite_create_index(struct store *store, const struct table *table,
                       const struct column_list *columns, deadline_t deadline, struct error *error)
{
    if (!check_indexable(table, columns, error))
        return false;
    struct lite_store *self = lite_begin_writing(store, deadline, error);
    if (!self)
        return false;
    char *name = sql_index_name(table->relation, NULL, table, columns);
    struct buf sql = {0};
    /* The name may have stayed with a table that was renamed. */
    buf_printf(&sql, "DROP INDEX IF EXISTS %s; CREATE INDEX %s ON ", name, name);
    sql_add_relation(&sql, table);
    sql_add_names(&sql, table, columns);
    bool ok = lite_run_script(self, buf_text(&sql), error);
    buf_free(&sql);
    free(name);
    return lite_end_writing(self, ok, error);
}
