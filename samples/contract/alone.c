#include "team.h"

// NOLINTBEGIN(readability-non-const-parameter)
Team team_begin(int *count, char ***arguments) {
    (void)count, (void)arguments;
    return (Team){.size = 1, .local_size = 1};
}

int team_end(bool succeeded) {
    return succeeded ? 0 : 1;
}

void team_share(void *data, size_t bytes) {
    (void)data, (void)bytes;
}

double team_largest(double number) {
    return number;
}

void team_sum(double *numbers, size_t count) {
    (void)numbers, (void)count;
}
// NOLINTEND(readability-non-const-parameter)
