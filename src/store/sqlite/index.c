/* An index is made in one transaction, so none is ever half built. Other writers wait for it. */
#include <stdlib.h>

#include "../sql.h"
#include "sqlite.h"

bool lite_create_index(struct store *store, const struct table *table,
                       const struct column_list *columns, deadline_t deadline, struct error *error)
{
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
