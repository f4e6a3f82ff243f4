/* Forks while another thread multiplies. The handlers of xmem and OpenBLAS must run in the right order, which
 * depends on how the two are linked; otherwise the alarm ends the program. */
#include <pthread.h>
#include <stdatomic.h>
#include <sys/wait.h>
#include <unistd.h>
#include <xmem.h>

enum { SIDE = 512, FORKS = 40, PATIENCE_SECONDS = 120 };

static atomic_bool is_over, has_failed;
static atomic_int products;

static bool multiplies(void) {
    double corner = 0;
    XScope scope = xm_scope_begin();
    XTensor *ones = xm_full(xm_pool(XM_CPU), XM_F64, XM_SHAPE(SIDE, SIDE), 1);
    xm_read(xm_select(xm_select(xm_matmul(ones, ones), 0, 0), 0, 0), &corner, sizeof corner);
    xm_scope_end(scope);
    return corner == SIDE;
}

static void *keep_multiplying(void *unused) {
    for (; !is_over; products++)
        if (!multiplies())
            has_failed = true;
    return unused;
}

int main(void) {
    alarm(PATIENCE_SECONDS);
    pthread_t thread;
    if (pthread_create(&thread, NULL, keep_multiplying, NULL) != 0)
        return 1;
    for (int i = 0; i < FORKS; i++) {
        for (int seen = products; products == seen;)
            usleep(1000);
        pid_t child = fork();
        if (child == 0)
            _exit(0);
        if (child < 0 || waitpid(child, NULL, 0) != child)
            has_failed = true;
    }
    is_over = true;
    pthread_join(thread, NULL);
    return has_failed;
}
