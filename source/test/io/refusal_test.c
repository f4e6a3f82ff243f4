/* Files that are cut, lying, oversized or no files at all. */
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "test/support/folder.h"
#include "test/support/sample.h"

SUITE("io/refusal", ON_CPU);

#define CHECK_REFUSED(path, ...) CHECK_NULL(xm_file_open(path), XM_ERR_FILE, __VA_ARGS__)

#define TENSOR(name, dtype, shape, offsets) \
    "'" name "':{'dtype':'" dtype "','shape':" shape ",'data_offsets':" offsets "}"
#define EIGHT_ONES "1,1,1,1,1,1,1,1,"

TEST(a_lying_header_is_refused_with_its_cause) {
    static const char *const lies[][2] = {
        {"{" TENSOR("a", "F32", "[1000,1000]", "[0,4]") "}", "f32[1000, 1000] takes 4000000 bytes"},
        {"{" TENSOR("a", "F32", "[1000,1000]", "[0,4000000]") "}", "cut short at 4"},
        {"{" TENSOR("a", "F32", "[4611686018427387905]", "[0,4]") "}", "overflows"},
        {"{" TENSOR("a", "F32", "[18446744073709551615]", "[0,4]") "}", "too big"},
        {"{" TENSOR("a", "F32", "[-1,-1]", "[0,4]") "}", "negative"},
        {"{" TENSOR("a", "F32", "[1.0]", "[0,4]") "}", "whole number"},
        {"{" TENSOR("a", "F32", "1", "[0,4]") "}", "not a list"},
        {"{" TENSOR("a", "F32", "[" EIGHT_ONES EIGHT_ONES EIGHT_ONES EIGHT_ONES "1]", "[0,4]") "}",
         "rank is 33"},
        {"{" TENSOR("a", "F32", "[]", "[4,0]") "}", "not a start and an end"},
        {"{" TENSOR("a", "F32", "[]", "[0]") "}", "not a start and an end"},
        {"{" TENSOR("a", "F32", "[]", "[0,4,4]") "}", "3 numbers"},
        {"{" TENSOR("a", "U8", "[3]", "[1,4]") "}", "a gap"},
        {"{" TENSOR("a", "U8", "[3]", "[0,3]") "}", "cover 3 of its 4"},
        {"{" TENSOR("a", "F32", "[]", "[0,4]") "," TENSOR("b", "F32", "[]", "[0,4]") "}", "an overlap"},
        {"{" TENSOR("a", "U16", "[]", "[0,2]") "," TENSOR("a", "U16", "[]", "[2,4]") "}", "duplicate"},
        {"{" TENSOR("a\\u0000", "F32", "[]", "[0,4]") "}", "NUL"},
        {"{'\\u001b[2J':7}", "tensor \"\\x1b[2J\": \"dtype\" is missing"},
        {"{'\xff':7}", "not valid JSON"},
        {"{'__metadata__':{'a':1}}", "\"a\" is not a string"},
        {"{'__metadata__':[]}", "not an object"},
        {"[]", "not a JSON object"},
        {"", "not valid JSON"},
    };
    for (size_t i = 0; i < COUNT_OF(lies); i++) {
        test_context("%s", lies[i][0]);
        CHECK_REFUSED(put_safetensors("lie", lies[i][0], NULL, 4), "/lie: ", lies[i][1]);
    }
}

TEST(a_file_that_is_cut_anywhere_is_refused) {
    XTensor *tensor = counting_tensor(test_pool(), XM_SHAPE(5));
    CHECK_OK(save_one(path_of("0"), "a", tensor));
    CHECK_OK(xm_save_npy(path_of("1"), tensor));
    for (int format = 0; format < 2; format++) {
        Contents whole = contents_of(path_of("%d", format));
        for (size_t bytes = 0; bytes < whole.bytes; bytes++)
            CHECK_REFUSED(put_file("cut", whole.data, bytes), "cut short");
    }
}

TEST(a_header_past_the_limit_is_refused_unread) {
    static const char *const starts[] = {"\1\xe1\xf5\5\0\0\0\0{}\0", "{\"weight_map",
                                         "\x93NUMPY\2\0\1\0\x10"};
    for (size_t i = 0; i < COUNT_OF(starts); i++) {
        const char *path = put_file("large", starts[i], 12);
        CHECK_EQUAL(truncate(path, 100 * MIB), 0);
        CHECK_REFUSED(path, "limit", i < 2 ? "100000000" : "1048576");
    }
}

TEST(what_is_no_file_of_tensors_is_refused_at_once) {
    CHECK_EQUAL(mkfifo(path_of("fifo"), 0600), 0);
    CHECK_REFUSED(path_of("fifo"), "not a regular file");
    CHECK_EQUAL(mkdir(path_of("bare"), 0700), 0);
    CHECK_REFUSED(path_of("bare"), "a directory", "no safetensors file");
    CHECK_REFUSED(path_of("missing\n"), "missing\\x0a", "No such file");
    CHECK_REFUSED(path_of("%0250d/%0250d/%0250d", 1, 2, 3), "003: ", "No such file");
    CHECK_REFUSED(put_json("pointer", "version of a pointer"), "Git LFS");
    CHECK_REFUSED(put_json("archive", "PK\3\4 and more"), "zip");
    CHECK_REFUSED(put_json("text", "Hello, world"), "not a safetensors file", "\"Hello, w\"");
    CHECK_REFUSED(put_json("config", "{'layers': 12}"), "weight_map");
    empty_the_folder();
}

/* ---- the convention ---- */

/* The data is k, two keys; v, two values; and m, a 2 by 3 matrix. */
static const char *claiming(const char *claims, int64_t first_key, int64_t second_key) {
    char *header = test_buffer(2 * KIB);
    char *end = stpcpy(header, "{'__metadata__':{'xmem':'");
    for (; *claims; claims++)
        end += sprintf(end, "%s%c", *claims == '\'' ? "\\" : "", *claims);
    stpcpy(end, "'}," TENSOR("k", "I64", "[2]", "[0,16]") "," TENSOR("v", "U8", "[2]", "[16,18]") "," TENSOR(
                    "m", "U8", "[2,3]", "[18,24]") "}");
    return put_safetensors("claims", header, (int64_t[]){first_key, second_key, 0}, 24);
}

#define ONE(claims) "{'version':1," claims "}"
#define VIEW(name, base, layout) "'views':{'" name "':{'base':'" base "'," layout "}}"
#define SPARSE(keys, values, layout) "'sparse':{'s':{'keys':'" keys "','values':'" values "'," layout "}}"
#define SQUARE "'shape':[3,3],'strides':[3,1]"

TEST(false_claims_of_the_convention_are_refused) {
    static const char *const lies[][2] = {
        {"{'version':2}", "version 2"},
        {"{}", "no version"},
        {"{one", "not valid JSON"},
        {ONE("'views':[]"), "not an object"},
        {ONE("'unlisted':'m'"), "not a list"},
        {ONE("'unlisted':['m']"), "no view's base"},
        {ONE("'elements':{'m':{'lanes':2}},'views':{}"), "does not fit"},
        {ONE("'elements':{'m':{'lanes':0}}"), "cannot be"},
        {ONE("'elements':{'v':{'complex':true}},'views':{}"), "does not fit"},
        {ONE("'ties':{}"), "not a list"},
        {ONE("'ties':[1]"), "not an object"},
        {ONE("'ties':[{'v':{'offset':-1,'shape':[2],'strides':[1]}}]"), "not within"},
        {ONE("'ties':[{'v':{'offset':1,'shape':[2],'strides':[9223372036854775807]}}]"), "not within"},
        {ONE(VIEW("w", "x", "'offset':0,'shape':[],'strides':[]")), "no tensor \"x\""},
        {ONE(VIEW("w", "w", "'offset':0,'shape':[],'strides':[]")), "no tensor \"w\""},
        {ONE(VIEW("w", "m", "'shape':[],'strides':[]")), "\"offset\""},
        {ONE(VIEW("w", "m", "'offset':6,'shape':[],'strides':[]")), "not within the 6"},
        {ONE(VIEW("w", "m", "'offset':0,'shape':[0],'strides':[1]")), "not within"},
        {ONE(VIEW("w", "m", "'offset':-1,'shape':[2],'strides':[1]")), "not within"},
        {ONE(VIEW("w", "m", "'offset':0,'shape':[3],'strides':[3]")), "not within"},
        {ONE(VIEW("w", "m", "'offset':0,'shape':[5],'strides':[4611686018427387904]")), "not within"},
        {ONE(VIEW("w", "m", "'offset':5,'shape':[2],'strides':[-1]")), "negative"},
        {ONE(VIEW("w", "m", "'offset':0,'shape':[2],'strides':[]")), "0 strides"},
        {ONE(SPARSE("v", "k", SQUARE)), "I64"},
        {ONE(SPARSE("k", "k", SQUARE)), "two vectors"},
        {ONE(SPARSE("k", "m", SQUARE)), "two vectors"},
        {ONE(SPARSE("k", "v", "'shape':[3,3],'strides':[1,1]")), "no order"},
        {ONE(SPARSE("k", "v", "'shape':[3,3],'strides':[0,1]")), "no order"},
        {ONE(SPARSE("k", "v", SQUARE) "," VIEW("w", "s", "'offset':0,'shape':[8],'strides':[1]")),
         "no order"},
        {ONE(SPARSE("k", "v", SQUARE) "," VIEW("w", "k", "'offset':0,'shape':[],'strides':[]")), "no tensor"},
    };
    for (size_t i = 0; i < COUNT_OF(lies); i++) {
        test_context("%s", lies[i][0]);
        CHECK_REFUSED(claiming(lies[i][0], 0, 1), lies[i][1]);
    }
}

#define AT_START(name, layout) "'" name "':{'offset':0," layout "}"
#define PAIR "'shape':[2],'strides':[1]"

/* Such as a program leaves that drops, casts, reshapes or adds tensors, and keeps the metadata. */
TEST(outdated_claims_give_way_to_the_stored_tensors) {
    static const char *const claims[] = {
        ONE("'elements':{'m':{'lanes':2},'v':{'complex':true},'x':{}}"),
        ONE(VIEW("v", "m", "'offset':0,'shape':[],'strides':[]")),
        ONE(SPARSE("k", "x", SQUARE)),
        ONE("'sparse':{'m':{'keys':'k','values':'v'," SQUARE "}}"),
        ONE("'ties':[{" AT_START("x", PAIR) "," AT_START("k", PAIR) "," AT_START("v", PAIR) "}]"),
        ONE("'ties':[{" AT_START("v", PAIR) "," AT_START("m", PAIR) "}]"),
        ONE("'ties':[{" AT_START("v", "'shape':[2],'strides':[2000000000]") "," AT_START(
            "m", "'shape':[2,3],'strides':[3,1]") "}]"),
    };
    for (size_t i = 0; i < COUNT_OF(claims); i++) {
        test_context("%s", claims[i]);
        XFile *file = xm_file_open(claiming(claims[i], 0, 1));
        CHECK_EQUAL(xm_file_count(file), 3);
        XFileEntry entry;
        for (size_t at = 0; at < 3; at++) {
            CHECK_OK(xm_file_entry(file, at, &entry));
            CHECK(entry.name[0] == "kvm"[at] && entry.dtype == (at == 0 ? XM_I64 : XM_U8) && !entry.tied_to);
            CHECK(entry.shape.rank == (at == 2 ? 2 : 1) && !entry.sparse);
        }
        xm_file_close(file);
    }
}

TEST(other_text_under_the_key_is_plain_metadata) {
    XFile *file = xm_file_open(claiming("0.1.0", 0, 1));
    CHECK_EQUAL(xm_file_count(file), 3);
    CHECK_TEXT(xm_file_metadata(file)[1], "0.1.0");
    xm_file_close(file);
}

TEST_WITH(sparse_keys_must_rise_and_stay_in_range, ON_ALL) {
    const char *claims = ONE(SPARSE("k", "v", SQUARE));
    CHECK_NULL(load_one(claiming(claims, 4, 9), "s", test_pool()), XM_ERR_FILE, "key 1 is 9", "9 elements");
    CHECK_NULL(load_one(claiming(claims, -1, 3), "s", test_pool()), XM_ERR_FILE, "key 0 is -1");
    CHECK_NULL(load_one(claiming(claims, 4, 4), "s", test_pool()), XM_ERR_FILE, "do not rise");
    CHECK_EQUAL(live_blocks(test_pool()), 0);
    CHECK_EQUAL(xm_stored_count(load_one(claiming(claims, 0, 8), "s", test_pool())), 2);
}

TEST(long_names_leave_room_for_the_cause_and_whole_characters) {
    char name[201] = "";
    for (size_t i = 0; i < 100; i++)
        memcpy(name + 2 * i, "\xc3\xa9", 3);
    char *json = test_buffer(KIB);
    sprintf(json, "{" TENSOR("%s", "F32", "[1000,1000]", "[0,4]") "}", name);
    put_safetensors(name, json, NULL, 4);
    sprintf(json, "{'weight_map':{'a':'%s'}}", name);
    CHECK_REFUSED(put_json(name + 2, json), "takes 4000000 bytes, but its offsets hold 4", "\xa9...\xc3");
}

TEST(views_cannot_multiply_a_long_name_of_a_type) {
    char *header = test_buffer(KIB);
    sprintf(header, "{" TENSOR("a", "%065d", "[]", "[0,4]") "}", 0);
    CHECK_REFUSED(put_safetensors("type", header, NULL, 4), "dtype has 65 bytes", "limit is 64");
}
