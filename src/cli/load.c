/* dimserve load: says what was stored. */
#include <stdio.h>

#include "commands.h"
#include "dimserve/base/log.h"
#include "progress.h"

static void explain_failure(const struct load_report *report, struct error *error)
{
    struct buf outcome = {0};
    if (report->stored > 0)
        buf_printf(&outcome, "Stored and evicted: the first %zu of %zu rows, up to line %zu. ",
                   report->stored, report->rows, report->stored_to_line);
    if (report->in_doubt > 0)
        buf_printf(&outcome,
                   "Perhaps stored, and perhaps not evicted: the %s %zu, up to line %zu. ",
                   report->stored ? "next" : "first", report->in_doubt, report->in_doubt_to_line);
    buf_add_text(&outcome, outcome.len
                               ? "No later row was stored. It is safe to load the file again."
                               : "Nothing was stored.");
    /* The message gives way, if both do not fit. */
    size_t len =
        size_min(strlen(error->message), sizeof error->message - outcome.len - sizeof ". ");
    while (len > 0 && (error->message[len] & 0xC0) == 0x80)
        len--;
    error_set(error, error->kind, "%.*s. %s", (int)len, error->message, buf_text(&outcome));
    buf_free(&outcome);
}

bool command_load(struct settings *settings, const struct operands *operands, struct error *error)
{
    struct progress progress = {0};
    const struct load_request request = {.table = operands->words[0],
                                         .path = operands->words[1],
                                         .options = operands->load,
                                         .advance = progress_advance,
                                         .context = &progress};
    log_quiet();
    progress_catch_signals(true);
    struct load_report report;
    bool ok = load_file(settings, &request, &report, error);
    progress_end(&progress);
    if (ok)
        printf("Loaded %zu row%s into %s.\n", report.stored, report.stored == 1 ? "" : "s",
               request.table);
    else
        explain_failure(&report, error);
    for (size_t i = 0; (ok || report.stored > 0) && i < report.notes.count; i++)
        printf("%s\n", report.notes.names[i]);
    name_list_free(&report.notes);
    return ok;
}
