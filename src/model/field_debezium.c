/* Without its schema, a Debezium event does not say what a number counts or where a decimal's point
 * is. The column is taken to be declared as the source's is; where it is silent, so are we. */
#include <inttypes.h>

#include "field.h"
#include "spelling.h"
#include "text.h"

#define SEND_SCHEMA "send the schema (value.converter.schemas.enable=true)"

#define DAY_MILLISECONDS 86400000
/* The years 1 to 9999. */
#define FIRST_MILLISECOND (-62135596800000)
#define LAST_MILLISECOND 253402300799999
#define UNSIGNED_64_DIGITS 20

static enum epoch_unit unit_for_precision(int precision)
{
    if (precision <= EPOCH_MILLISECONDS)
        return EPOCH_MILLISECONDS;
    return precision <= EPOCH_MICROSECONDS ? EPOCH_MICROSECONDS : EPOCH_NANOSECONDS;
}

static bool may_be_milliseconds(enum type type, int64_t count)
{
    if (type == TYPE_TIME)
        return count >= 0 && count <= DAY_MILLISECONDS;
    return count >= FIRST_MILLISECOND && count <= LAST_MILLISECOND;
}

static bool find_unit(const struct field *field, const struct column *column, int64_t count,
                      enum epoch_unit *unit)
{
    struct declared declared = declared_of(column);
    *unit = EPOCH_MICROSECONDS;
    if (column->type == TYPE_DATE || count == 0 ||
        (column->type == TYPE_TIME && field->mysql_debezium))
        return true;
    bool small = may_be_milliseconds(column->type, count);
    if (declared.known && (small || declared.precision > EPOCH_MILLISECONDS)) {
        *unit = unit_for_precision(declared.precision);
        return true;
    }
    /* Past the year 9999 in microseconds, it may be nanoseconds; but for the infinities. */
    bool infinite = count > INT64_MAX - LAST_MILLISECOND || count < INT64_MIN + LAST_MILLISECOND;
    return !small && (infinite || may_be_milliseconds(column->type, count / 1000));
}

static const char *from_epoch(const struct field *field, const struct column *column, int64_t count,
                              struct buf *out)
{
    enum epoch_unit unit;
    if (!find_unit(field, column, count, &unit))
        return "its unit is unknown; declare the column with the source's precision, such as (3) "
               "for milliseconds or (6) for microseconds, or " SEND_SCHEMA;
    return epoch_write(column->type, count, unit, out) ? NULL : "it is outside the range of dates";
}

static bool is_decimal(struct str text, struct buf *spare)
{
    bool valid = decimal_canonical(text, spare) == VALUE_OK;
    spare->len = 0;
    return valid;
}

/* The string is base64, or with decimal.handling.mode=string the number itself. A few, such as
 * 1234, may be either; but a number from a column with places has a point, which base64 lacks. */
static const char *from_decimal_string(struct str text, const struct column *column,
                                       struct buf *out)
{
    struct declared declared = declared_of(column);
    bool plain = is_decimal(text, out);
    if (plain && (!declared.known || text.len % 4 || !is_digit(text.data[0])))
        return NULL;
    struct buf bytes = {0};
    bool encoded = text.len % 4 == 0 && binary_read_base64(text, &bytes) &&
                   decimal_write_unscaled(buf_str(&bytes), declared.scale, out);
    buf_free(&bytes);
    if (!encoded)
        return NULL;
    if (!declared.known)
        return "its scale is unknown; declare the column with the source's precision and scale, "
               "set decimal.handling.mode=string, or " SEND_SCHEMA;
    if (plain && !decimal_fits(buf_str(out), declared.precision, declared.scale))
        out->len = 0;
    else if (plain && declared.scale <= 0)
        return "it may be digits or base64; " SEND_SCHEMA;
    return NULL;
}

/* Where a store has no such type, the column is a decimal of just its width. */
static bool is_unsigned_64(const struct column *column)
{
    if (column->type == TYPE_INTEGER && column->min == 0 && column->max == UINT64_MAX)
        return true;
    struct declared declared = declared_of(column);
    if (column->type == TYPE_DECIMAL)
        return declared.known && declared.precision == UNSIGNED_64_DIGITS && declared.scale == 0;
    return column->store_type && strcasestr(column->store_type, "unsigned");
}

static bool is_epoch_type(enum type type)
{
    return type == TYPE_DATE || type == TYPE_TIME || type == TYPE_TIMESTAMP ||
           type == TYPE_TIMESTAMP_TZ;
}

static const char *from_integer(const struct field *field, const struct column *column,
                                int64_t number, struct buf *out)
{
    if (number < 0 && field->mysql_debezium && is_unsigned_64(column))
        buf_printf(out, "%" PRIu64, (uint64_t)number);
    else if (field->spelling != SPELT_BY_DEBEZIUM)
        return NULL;
    else if (is_epoch_type(column->type))
        return from_epoch(field, column, number, out);
    else if (column->type == TYPE_OTHER && column->store_type &&
             str_starts_with(str_of(column->store_type), STR("interval")))
        buf_printf(out, "%" PRId64 " microseconds", number);
    return NULL;
}

/* A timestamp with a zone is sent as text. */
static bool has_encoded_elements(const struct column *column)
{
    return column->type == TYPE_ARRAY && column->element_type != TYPE_TIMESTAMP_TZ &&
           (column->element_type == TYPE_DECIMAL || is_epoch_type(column->element_type));
}

const char *field_from_debezium(const struct field *field, const struct column *column,
                                struct buf *out)
{
    int64_t number;
    if (field->type.type == TYPE_INTEGER && integer_read(field->text, &number))
        return from_integer(field, column, number, out);
    if (field->spelling != SPELT_BY_DEBEZIUM)
        return NULL;
    if (field->type.type == TYPE_TEXT && column->type == TYPE_DECIMAL)
        return from_decimal_string(field->text, column, out);
    if (has_encoded_elements(column) && !str_equal(field->text, STR("[]")))
        return "its elements are encoded; " SEND_SCHEMA;
    return NULL;
}
