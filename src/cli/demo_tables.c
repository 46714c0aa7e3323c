#include "demo_tables.h"

static const struct new_column province_columns[] = {
    {"id", {.type = TYPE_INTEGER}},        {"name", {.type = TYPE_TEXT}},
    {"region_id", {.type = TYPE_INTEGER}}, {"area_code", {.type = TYPE_TEXT}},
    {"iso_code", {.type = TYPE_TEXT}},     {"iso_3166_2", {.type = TYPE_TEXT}},
};

/* The provincial divisions of mainland China, in the order of their GB/T 2260 codes. */
static const demo_row provinces[] = {
    {"1", "北京", "1", "110000", "CN-11", "CN-BJ"},
    {"2", "天津", "1", "120000", "CN-12", "CN-TJ"},
    {"3", "河北", "1", "130000", "CN-13", "CN-HE"},
    {"4", "山西", "1", "140000", "CN-14", "CN-SX"},
    {"5", "内蒙古", "1", "150000", "CN-15", "CN-NM"},
    {"6", "辽宁", "3", "210000", "CN-21", "CN-LN"},
    {"7", "吉林", "3", "220000", "CN-22", "CN-JL"},
    {"8", "黑龙江", "3", "230000", "CN-23", "CN-HL"},
    {"9", "上海", "2", "310000", "CN-31", "CN-SH"},
    {"10", "江苏", "2", "320000", "CN-32", "CN-JS"},
    {"11", "浙江", "2", "330000", "CN-33", "CN-ZJ"},
    {"12", "安徽", "2", "340000", "CN-34", "CN-AH"},
    {"13", "福建", "2", "350000", "CN-35", "CN-FJ"},
    {"14", "江西", "2", "360000", "CN-36", "CN-JX"},
    {"15", "山东", "2", "370000", "CN-37", "CN-SD"},
    {"16", "河南", "4", "410000", "CN-41", "CN-HA"},
    {"17", "湖北", "4", "420000", "CN-42", "CN-HB"},
    {"18", "湖南", "4", "430000", "CN-43", "CN-HN"},
    {"19", "广东", "5", "440000", "CN-44", "CN-GD"},
    {"20", "广西", "5", "450000", "CN-45", "CN-GX"},
    {"21", "海南", "5", "460000", "CN-46", "CN-HI"},
    {"22", "重庆", "6", "500000", "CN-50", "CN-CQ"},
    {"23", "四川", "6", "510000", "CN-51", "CN-SC"},
    {"24", "贵州", "6", "520000", "CN-52", "CN-GZ"},
    {"25", "云南", "6", "530000", "CN-53", "CN-YN"},
    {"26", "西藏", "6", "540000", "CN-54", "CN-XZ"},
    {"27", "陕西", "7", "610000", "CN-61", "CN-SN"},
    {"28", "甘肃", "7", "620000", "CN-62", "CN-GS"},
    {"29", "青海", "7", "630000", "CN-63", "CN-QH"},
    {"30", "宁夏", "7", "640000", "CN-64", "CN-NX"},
    {"31", "新疆", "7", "650000", "CN-65", "CN-XJ"},
};

static const struct new_column product_columns[] = {
    {"id", {.type = TYPE_INTEGER}},
    {"sku_name", {.type = TYPE_TEXT}},
    {"category", {.type = TYPE_TEXT}},
    {"price", {.type = TYPE_DECIMAL, .precision = 10, .scale = 2}},
    {"weight", {.type = TYPE_DECIMAL, .precision = 8, .scale = 3}},
    {"is_sale", {.type = TYPE_BOOLEAN}},
    {"create_time", {.type = TYPE_TIMESTAMP}},
};

static const demo_row products[] = {
    {"1", "Green tea, 250 g", "Grocery", "19.90", "0.250", "true", "2024-01-02T03:04:05.123"},
    {"2", "Cast-iron teapot", "Kitchen", "268.00", "1.480", "true", "2024-01-15T09:30:00"},
    {"3", "青花瓷茶杯", "Kitchen", "45.50", "0.180", "true", "2024-02-20T14:05:41"},
    {"4", "Mechanical keyboard", "Electronics", "499.99", "0.920", "true", "2024-03-08T18:22:10.5"},
    {"5", "USB-C cable, 2 m", "Electronics", "29.00", "0.055", "false", "2024-04-01T00:00:00"},
    {"6", "Gift card", "Vouchers", "100.00", NULL, "true", "2024-05-17T11:45:30"},
};

static const struct new_column stock_columns[] = {
    {"sku_id", {.type = TYPE_INTEGER}},
    {"province_id", {.type = TYPE_INTEGER}},
    {"quantity", {.type = TYPE_INTEGER}},
    {"restocked_on", {.type = TYPE_DATE}},
};

static const demo_row stock[] = {
    {"1", "1", "1200", "2024-06-01"}, {"1", "9", "860", "2024-06-03"},
    {"1", "19", "430", "2024-05-28"}, {"2", "1", "35", "2024-05-20"},
    {"2", "11", "12", "2024-06-02"},  {"3", "14", "540", "2024-04-30"},
    {"4", "19", "78", "2024-06-05"},  {"5", "19", "0", NULL},
};

const struct demo_table demo_tables[] = {
    {"dim_base_province",
     province_columns,
     ARRAY_LEN(province_columns),
     {{0}, 1},
     provinces,
     ARRAY_LEN(provinces)},
    {"dim_sku_info",
     product_columns,
     ARRAY_LEN(product_columns),
     {{0}, 1},
     products,
     ARRAY_LEN(products)},
    {"dim_sku_stock",
     stock_columns,
     ARRAY_LEN(stock_columns),
     {{0, 1}, 2},
     stock,
     ARRAY_LEN(stock)},
    {0},
};
