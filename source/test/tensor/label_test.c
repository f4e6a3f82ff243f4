#include "test/support/sample.h"

SUITE("tensor/label", ON_ALL);

TEST(a_name_is_copied_replaced_and_removed) {
    XTensor *tensor = counting_tensor(test_pool(), XM_SHAPE(4));
    CHECK_TEXT(xm_name(tensor), "");
    char name[] = "weights\xff\n";
    CHECK_OK(xm_set_name(tensor, name));
    name[0] = 'h';
    CHECK_TEXT(xm_name(tensor), "weights\xff\n");
    CHECK_OK(xm_set_name(tensor, xm_name(tensor) + 1));
    CHECK_TEXT(xm_name(tensor), "eights\xff\n");
    CHECK_OK(xm_set_name(tensor, NULL));
    CHECK_TEXT(xm_name(tensor), "");
    CHECK_TEXT(xm_name(NULL), "");
    CHECK_FAILS(xm_set_name(xm_slice(tensor, 3, 0, 1, 1), "x"), XM_ERR_ARGUMENT, "xm_slice");
}

TEST(a_name_belongs_to_the_data) {
    XTensor *tensor = counting_tensor(test_pool(), XM_SHAPE(4));
    XTensor *view = xm_slice(tensor, 0, 1, 3, 1);
    CHECK_OK(xm_set_name(tensor, "bias"));
    XTensor *clone = xm_clone(tensor);
    xm_release(tensor);
    CHECK_OK(xm_assign(view, xm_slice(clone, 0, 0, 1, 1)));
    CHECK_OK(flush_one(view, host_pool()));
    CHECK_TEXT(xm_name(view), "bias");
    CHECK_TEXT(xm_name(clone), "");
}

TEST(members_of_a_pack_keep_their_names) {
    XTensor *members[] = {counting_tensor(test_pool(), XM_SHAPE(4)),
                          counting_tensor(test_pool(), XM_SHAPE(5))};
    CHECK_OK(xm_set_name(members[0], "first"));
    XTensor *flat = xm_pack(members, 2);
    CHECK_OK(xm_set_name(flat, "all"));
    CHECK_OK(xm_set_name(members[1], "second"));
    CHECK_TEXT(xm_name(members[0]), "first");
    CHECK_TEXT(xm_name(members[1]), "second");
    CHECK_TEXT(xm_name(flat), "all");
}

TEST(a_failed_naming_keeps_the_old_name) {
    XTensor *tensor = counting_tensor(test_pool(), XM_SHAPE(4));
    CHECK_OK(xm_set_name(tensor, "old"));
    malloc_fail_nth(1);
    CHECK_FAILS(xm_set_name(tensor, "new"), XM_ERR_NO_MEMORY, "xm_set_name");
    CHECK_TEXT(xm_name(tensor), "old");
}
