/* Puts a value of two pieces in the store, and gets it back whole. docs/reference/c-api.md says how to build this. */
#include <lowland/store.h>
#include <stdio.h>

int main(void) {
    char keys[] = "keys and ", values[] = "values", both[sizeof keys - 1 + sizeof values];
    ll_store_piece given[] = {{keys, sizeof keys - 1}, {values, sizeof values}}, wanted = {both, sizeof both};
    ll_store_item put = {.key = "c-example", .key_bytes = 9, .pieces = given, .piece_count = 2};
    ll_store_item get = {.key = "c-example", .key_bytes = 9, .pieces = &wanted, .piece_count = 1};

    ll_store *store;
    ll_error error;
    ll_status status = ll_store_open(NULL, &store, &error);
    if (status == LL_OK) {
        status = ll_store_put(store, &put, 1, &error);
        if (status == LL_OK) status = ll_store_get(store, &get, 1, &error);
        ll_store_close(store);
    }
    if (status != LL_OK) {
        fprintf(stderr, "%s\n", error.message);
        return 1;
    }
    puts(get.outcome == LL_STORE_DONE ? both : "evicted already");
    return 0;
}
