/* Calls both halves of the archive that bindings/testdata/two builds. */
#include <assert.h>

#include "headroom.h"

int other_double(int n);

int main(void) {
    assert(other_double(21) == 42);
    headroom_handle c;
    assert(headroom_open_with(&(headroom_setup){.config_text = "memory.total_budget = '1GiB'"}, NULL, &c) == HEADROOM_OK);
    return headroom_release(c);
}
