#include "dimserve/model/value.h"

#include <unistr.h>

#include "spelling.h"
#include "text.h"

/* How much of an enum's labels a message shows. */
#define LISTED_LABEL_BYTES 200

bool is_text(struct str text)
{
    return is_ascii(text) ||
           (!memchr(text.data, '\0', text.len) && !u8_check((const uint8_t *)text.data, text.len));
}

static bool labels_allow(const struct name_list *labels, struct str text)
{
    for (size_t i = 0; i < labels->count; i++) {
        if (str_equal(text, str_of(labels->names[i])))
            return true;
    }
    return labels->count == 0;
}

static enum value_outcome keep_if(bool valid, struct str text, struct buf *out)
{
    if (!valid)
        return VALUE_INVALID;
    buf_add_str(out, text);
    return VALUE_OK;
}

enum value_outcome boolean_canonical(struct str text, struct buf *out)
{
    /* PostgreSQL takes any beginning of these words that is not ambiguous. */
    static const struct {
        const char *word;
        size_t shortest;
        bool value;
    } spellings[] = {
        {"true", 1, true}, {"false", 1, false}, {"1", 1, true},  {"0", 1, false},
        {"yes", 1, true},  {"no", 1, false},    {"on", 2, true}, {"off", 2, false},
    };
    for (size_t i = 0; i < ARRAY_LEN(spellings); i++) {
        const char *word = spellings[i].word;
        size_t same = 0;
        while (same < text.len && word[same] && ascii_lower(text.data[same]) == word[same])
            same++;
        if (same == text.len && same >= spellings[i].shortest) {
            buf_add_text(out, spellings[i].value ? "true" : "false");
            return VALUE_OK;
        }
    }
    return VALUE_INVALID;
}

enum value_outcome value_canonical(const struct column *column, struct str text, struct buf *out)
{
    if (text.len == 0)
        text = STR("");
    switch (column->type) {
    case TYPE_INTEGER:
        return integer_canonical(column, trim(text), out);
    case TYPE_TEXT:
        return keep_if(is_text(text) && labels_allow(&column->labels, text), text, out);
    case TYPE_PADDED_TEXT:
        return keep_if(is_text(text), trim_end(text, ' '), out);
    case TYPE_BOOLEAN:
        return boolean_canonical(trim(text), out);
    case TYPE_DECIMAL:
        return decimal_canonical(trim(text), out);
    case TYPE_FLOAT32:
    case TYPE_FLOAT64:
        return float_canonical(column->type, trim(text), out);
    case TYPE_UUID:
        return uuid_canonical(trim(text), out);
    case TYPE_DATE:
    case TYPE_TIME:
    case TYPE_TIMESTAMP:
    case TYPE_TIMESTAMP_TZ:
        return datetime_canonical_lenient(column->type, trim(text), out);
    case TYPE_BINARY:
        return binary_canonical(text, out);
    case TYPE_JSON:
        return keep_if(is_text(text) && json_text_valid(text, MAX_JSON_DEPTH), text, out);
    case TYPE_ARRAY:
        return keep_if(text.len > 0 && is_text(text), text, out);
    case TYPE_OTHER:
        break;
    }
    return keep_if(is_text(text), text, out);
}

static void describe_labels(const struct name_list *labels, struct buf *out)
{
    buf_add_text(out, "one of");
    size_t shown = 0;
    for (; shown < labels->count && out->len < LISTED_LABEL_BYTES; shown++)
        buf_printf(out, "%s \"%s\"", shown ? "," : "", labels->names[shown]);
    if (shown < labels->count)
        buf_printf(out, " and %zu more", labels->count - shown);
}

void describe_values(const struct column *column, struct buf *out)
{
    static const char *const takes[TYPE_OTHER + 1] = {
        [TYPE_BOOLEAN] = "true or false",
        [TYPE_INTEGER] = "an integer",
        [TYPE_DECIMAL] = "a number",
        [TYPE_FLOAT32] = "a number",
        [TYPE_FLOAT64] = "a number",
        [TYPE_TEXT] = "text",
        [TYPE_PADDED_TEXT] = "text",
        [TYPE_UUID] = "a UUID",
        [TYPE_DATE] = "a date (2024-01-02, 20240102 or days since 1970)",
        [TYPE_TIME] = "a time (03:04:05 or milliseconds of the day)",
        [TYPE_TIMESTAMP] = "a timestamp such as 2024-01-02T03:04:05",
        [TYPE_TIMESTAMP_TZ] = "a timestamp such as 2024-01-02T03:04:05Z",
        [TYPE_BINARY] = "base64, or hex after \\x",
    };
    if (column->labels.count)
        describe_labels(&column->labels, out);
    else if (column->type == TYPE_JSON)
        buf_printf(out, "JSON at most %d deep", MAX_JSON_DEPTH);
    else if (takes[column->type])
        buf_add_text(out, takes[column->type]);
    else
        buf_printf(out, "a value of type %s", column->store_type);
}

void describe_text(struct str text, struct buf *out)
{
    if (is_text(text))
        write_quoted_excerpt(text, out);
    else if (memchr(text.data, '\0', text.len))
        buf_add_text(out, "a value with a NUL byte");
    else
        buf_add_text(out, "bytes that are invalid UTF-8");
}

void value_explain_invalid(const struct table *table, const struct column *column, struct str text,
                           struct error *error)
{
    struct buf reason = {0};
    describe_values(column, &reason);
    buf_add_text(&reason, ", not ");
    describe_text(text, &reason);
    error_set(error, ERROR_INVALID_VALUE, "column \"%s\" of %s takes %s", column->name, table->name,
              buf_text(&reason));
    buf_free(&reason);
}
